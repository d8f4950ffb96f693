"""The checks of `spec/accumulation.md`."""
