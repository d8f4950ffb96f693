"""The `paddle` target. Its subjects are listed in `target`."""
