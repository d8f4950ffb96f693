"""The `deepspeed` target. Its subjects are listed in `target`."""
