"""Runs a subject on several ranks. The modules `torch`, `jax` and `tensorflow` each have a function `sharded`."""
