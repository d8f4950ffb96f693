"""The `timm` target. Its subjects are listed in `target`."""
