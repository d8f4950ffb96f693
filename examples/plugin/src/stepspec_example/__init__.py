"""A library with one schedule. It does not depend on stepspec: only `adapter` imports that."""


def learning_rate(step_number: int, base_lr: float, warmup_steps: int, total_steps: int) -> float:
    """A linear warmup and decay. The first update is step number 1."""
    if step_number <= warmup_steps:
        return base_lr * step_number / warmup_steps
    return base_lr * max(total_steps - step_number, 0) / max(total_steps - warmup_steps, 1)
