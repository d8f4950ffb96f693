"""What the areas `accumulation` and `step` share: both run a training loop beside the reference's."""
