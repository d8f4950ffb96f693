"""The checks of `spec/step.md`."""
