"""The checks of `spec/schedule.md`."""
