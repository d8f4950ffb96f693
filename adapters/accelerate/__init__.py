"""The `accelerate` target. Its subjects are listed in `target`."""
