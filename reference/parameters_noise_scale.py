"""The parameters of the gradient noise scale. Import them from `stepspec.reference.parameters`."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from stepspec.reference.parameters_validation import require, require_choices, require_count

NoiseStatus: TypeAlias = Literal["ok", "insufficient", "unresolved", "degenerate", "nonfinite"]


@dataclass(frozen=True)
class NoiseConfig:
    """`decay` is the share of the smoothed history that each tick keeps: 0 is no smoothing."""

    decay: float = 0.0
    replicas: int = 1

    def __post_init__(self) -> None:
        require(0 <= self.decay < 1, "decay", self.decay, "at least 0 and below 1")
        require_count("replicas", self.replicas, 1)


@dataclass(frozen=True)
class NoiseVariant:
    estimator: Literal["scatter", "harmonic"] = "scatter"
    smoothing_start: Literal["debiased", "seeded"] = "debiased"
    smoothing_clock: Literal["window", "micro-batch"] = "window"
    after_single: Literal["hold", "restart"] = "hold"

    def __post_init__(self) -> None:
        require_choices(self)
