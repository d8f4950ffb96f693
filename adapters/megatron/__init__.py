"""The `megatron` target. Its subjects are listed in `target`."""
