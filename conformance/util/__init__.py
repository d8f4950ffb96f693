"""Files, text, errors and serialization, which every other layer uses."""
