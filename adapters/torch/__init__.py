"""The `torch` target. Its subjects are listed in `target`."""
