"""The checks of `spec/clipping.md`."""
