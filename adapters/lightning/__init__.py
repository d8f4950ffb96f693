"""The `lightning` target. Its subjects are listed in `target`."""
