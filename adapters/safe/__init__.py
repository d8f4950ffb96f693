"""The targets `safe-torch`, `safe-jax` and `safe-tensorflow`, which test the drop-ins like any other library."""
