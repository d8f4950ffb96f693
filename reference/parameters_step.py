"""The parameters of accumulation and of the whole step. Import them from `stepspec.reference.parameters`."""

import math
from dataclasses import dataclass
from typing import Literal

from stepspec.reference.parameters_validation import require, require_choices, require_count


@dataclass(frozen=True)
class StepConfig:
    """One training step. Update number n, from 0, has the rate `rate * rate_factor**n`.

    None switches off clipping, loss scaling and weight averaging. With two `optimizers`, each has one leaf.
    The last four fields are never varied: they are here so that every adapter uses the same values.
    """

    accumulate: int = 1
    optimizer: Literal["sgd", "momentum", "adamw"] = "sgd"
    rate: float = 1.0
    rate_factor: float = 1.0
    clip_norm: float | None = None
    loss_scale: float | None = None
    growth_interval: int = 2000
    average: float | None = None
    optimizers: int = 1
    momentum: float = 0.5
    second_momentum: float = 0.75
    weight_decay: float = 0.125
    eps: float = 1e-8

    def __post_init__(self) -> None:
        require_choices(self)
        for name in ("accumulate", "growth_interval", "optimizers"):
            require_count(name, getattr(self, name), 1)
        require(0 <= self.rate < math.inf, "rate", self.rate, "finite and not negative")
        require(0 < self.rate_factor <= 1, "rate_factor", self.rate_factor, "above 0 and at most 1")
        for name in ("clip_norm", "loss_scale"):
            require(
                getattr(self, name) is None or getattr(self, name) > 0, name, getattr(self, name), "above 0, or None"
            )
        for name in ("average", "momentum", "second_momentum"):
            require(0 <= (getattr(self, name) or 0) < 1, name, getattr(self, name), "at least 0 and below 1")


@dataclass(frozen=True)
class StepVariant:
    reduction: Literal["mean", "sum"] = "mean"
    short_window: Literal["flush", "carry"] = "flush"
    overflow: Literal["drop-window", "drop-micro-batch", "propagate"] = "drop-window"
    schedule_clock: Literal["updates", "attempts", "micro-batches"] = "updates"
    counter: Literal["updates", "attempts"] = "updates"
    absent_batch: Literal["zero", "uncounted"] = "zero"

    def __post_init__(self) -> None:
        require_choices(self)
