"""The checks of `spec/loss-scale.md`."""
