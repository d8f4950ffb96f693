"""The `keras` target. Its subjects are listed in `target`."""
