"""The parameters of loss scaling. Import them from `stepspec.reference.parameters`."""

import math
from dataclasses import dataclass
from typing import Literal

from stepspec.reference.parameters_clipping import Placement
from stepspec.reference.parameters_validation import require, require_choices, require_count


@dataclass(frozen=True)
class ScalerConfig:
    """A `floor`, `ceiling` or `abort_scale` of None leaves the implementation's default.

    `placements` and `rank` are as in `ClipConfig`.
    """

    initial_scale: float = 65536.0
    growth_interval: int = 2000
    growth_factor: float = 2.0
    backoff_factor: float = 0.5
    hysteresis: int = 1
    floor: float | None = None
    ceiling: float | None = None
    overflow_fraction: float = 0.0
    abort_scale: float | None = None
    placements: tuple[Placement, ...] = ()
    rank: int = 0

    def __post_init__(self) -> None:
        scale = self.initial_scale
        require(0 < scale < math.inf, "initial_scale", scale, "positive and finite")
        require(1 < self.growth_factor < math.inf, "growth_factor", self.growth_factor, "above 1 and finite")
        require(0 < self.backoff_factor < 1, "backoff_factor", self.backoff_factor, "between 0 and 1")
        require_count("growth_interval", self.growth_interval, 1)
        require_count("hysteresis", self.hysteresis, 1)
        require(self.floor is None or 0 < self.floor <= scale, "floor", self.floor, "above 0 and at most initial_scale")
        require(self.ceiling is None or self.ceiling >= scale, "ceiling", self.ceiling, "at least initial_scale")
        require(0 <= self.overflow_fraction <= 1, "overflow_fraction", self.overflow_fraction, "from 0 to 1")
        lowest = self.abort_scale
        require(lowest is None or 0 < lowest < scale, "abort_scale", lowest, "above 0 and below initial_scale")


@dataclass(frozen=True)
class ScalerVariant:
    """A `default_floor` of None says that the implementation documents none."""

    default_floor: float | None = 1.0
    at_floor: Literal["skip", "abort"] = "skip"
    at_top: Literal["hold", "clamp"] = "hold"
    hysteresis: Literal["budget", "refilled", "consecutive"] = "budget"
    default_abort_scale: float | None = None
    detects: Literal["elements", "norm"] = "elements"

    def __post_init__(self) -> None:
        require_choices(self)
        for name, scale in [("default_floor", self.default_floor), ("default_abort_scale", self.default_abort_scale)]:
            require(scale is None or 0 < scale <= 1, name, scale, "above 0 and at most 1, or None")
