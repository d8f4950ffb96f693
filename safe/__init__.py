"""Drop-ins that pass every rule. Import `stepspec.safe.torch`, `stepspec.safe.jax` or `stepspec.safe.tensorflow`."""
