"""The checks of `spec/noise-scale.md`."""
