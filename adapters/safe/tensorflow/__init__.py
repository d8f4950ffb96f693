"""The `safe-tensorflow` target. Its subjects are listed in `target`."""
