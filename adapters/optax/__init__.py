"""The `optax` target. Its subjects are listed in `target`."""
