"""The `tensorflow` target. Its subjects are listed in `target`."""
