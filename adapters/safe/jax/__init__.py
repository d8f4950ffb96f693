"""The `safe-jax` target. Its subjects are listed in `target`."""
