"""The `safe-torch` target. Its subjects are listed in `target`."""
