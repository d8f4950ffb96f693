"""The `transformers` target. Its subjects are listed in `target`."""
