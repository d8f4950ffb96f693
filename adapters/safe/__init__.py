"""The targets `safe-torch`, `safe-jax` and `safe-tensorflow`: the drop-ins, called as any library is."""
