"""What a caller configures, and the conventions an implementation may declare, for each area.

A `Config` holds the numbers of one run. A `Variant` holds conventions, and its defaults are the reference's own.
"""

import math
from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Any, Literal, TypeAlias, get_args, get_origin

from stepspec.reference.formats import Array

ClipKind: TypeAlias = Literal["global-norm", "tensor-norm", "tensor-rms", "value", "adaptive"]
UnitAxis: TypeAlias = Literal["first", "last", "last-multihead"]
Shape: TypeAlias = Literal[
    "constant", "cosine", "linear", "polynomial", "exponential", "inverse-sqrt", "restarts",
    "one-cycle-cosine", "one-cycle-linear", "one-minus-sqrt", "unknown",
]  # fmt: skip
Placement: TypeAlias = Literal["split", "replicated", "first", "last"]
NoiseStatus: TypeAlias = Literal["ok", "insufficient", "unresolved", "degenerate", "nonfinite"]


def require(holds: bool, name: str, value: object, expected: str) -> None:
    """Raise the `ValueError` that every bad parameter gets."""
    if not holds:
        raise ValueError(f"{name} must be {expected}, not {value!r}")


def require_choices(instance: Any) -> None:
    """Hold each `Literal` field of a dataclass to its choices."""
    for field in fields(instance):
        if get_origin(field.type) is Literal and (value := getattr(instance, field.name)) not in get_args(field.type):
            choices = get_args(field.type)
            near = get_close_matches(str(value).lower(), [choice for choice in choices if isinstance(choice, str)], 1)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            raise ValueError(f"{field.name} must be one of {', '.join(map(repr, choices))}, not {value!r}{hint}")


def require_count(name: str, value: float | None, least: int) -> None:
    if value is not None:
        require(value >= least and float(value).is_integer(), name, value, f"a whole number from {least}")


@dataclass(frozen=True)
class Sparse:
    """A gradient given as slices: `values[i]` is added to row `indices[i]` of an array of `shape`."""

    indices: Array
    values: Array
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        expected = (len(self.indices), *self.shape[1:])
        require(self.values.shape == expected, "the shape of values", self.values.shape, str(expected))
        inside = bool(((self.indices >= 0) & (self.indices < self.shape[0])).all())
        require(inside, "indices", self.indices, f"from 0 to {self.shape[0] - 1}")


@dataclass(frozen=True)
class ClipConfig:
    """`weight_floor` is the least weight norm that adaptive clipping assumes.

    `placements`, repeated over the leaves, says how each lies on the ranks, and is empty where there is one rank.
    `rank` is the one whose view is reported: 0, or -1 for the last. No right result depends on either.
    """

    threshold: float = 1.0
    order: float = 2.0
    weight_floor: float = 1e-3
    placements: tuple[Placement, ...] = ()
    rank: int = 0


@dataclass(frozen=True)
class ClipVariant:
    eps: float = 0.0
    norm_floor: float = 0.0
    unit_axis: UnitAxis = "last"
    zero_threshold: Literal["zero", "off"] = "zero"
    nonfinite: Literal["propagate", "raise"] = "propagate"

    def __post_init__(self) -> None:
        require_choices(self)
        require(0 <= self.eps <= 1e-5, "eps", self.eps, "from 0 to 1e-5")
        require(0 <= self.norm_floor <= 1e-5, "norm_floor", self.norm_floor, "from 0 to 1e-5")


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


@dataclass(frozen=True)
class ScheduleConfig:
    """`warmup` steps from `start` to `peak`, `stable` steps there, then `decay` steps of `shape` towards `end`.

    `other_peaks` holds the peaks of any further parameter groups. The specification defines the other fields.
    """

    shape: Shape = "cosine"
    peak: float = 1.0
    start: float = 0.0
    end: float = 0.0
    warmup: int = 0
    stable: int = 0
    decay: int = 0
    tail: int | None = None
    power: float = 1.0
    factor: float = 1.0
    staircase: bool = False
    cycle_growth: int = 1
    cycles: int | None = None
    other_peaks: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        require_choices(self)
        for name, rate in [("peak", self.peak), ("start", self.start), ("end", self.end)]:
            require(0 <= rate < math.inf, name, rate, "finite and not negative")
        valid_peaks = all(0 <= peak < math.inf for peak in self.other_peaks)
        require(valid_peaks, "other_peaks", self.other_peaks, "finite and not negative")
        for name in ("warmup", "stable", "decay", "tail"):
            require_count(name, getattr(self, name), 0)
        require_count("cycle_growth", self.cycle_growth, 1)
        require_count("cycles", self.cycles, 1)
        require(0 < self.power < math.inf, "power", self.power, "positive and finite")
        require(0 < self.factor <= 1, "factor", self.factor, "above 0 and at most 1")
        if self.shape in ("exponential", "inverse-sqrt", "restarts"):
            require(self.decay > 0, "decay", self.decay, f"at least 1 for the shape {self.shape!r}")
        if not self.shape.startswith("one-cycle"):
            require(self.tail is None, "tail", self.tail, "None outside one-cycle")

    @property
    def total(self) -> int | None:
        """The step at which the last phase is over, or None if the schedule has no end."""
        before_decay = self.warmup + self.stable
        if self.shape == "restarts" and self.cycles is not None:
            return before_decay + sum(self.decay * self.cycle_growth**cycle for cycle in range(self.cycles))
        if self.shape in ("constant", "exponential", "inverse-sqrt", "restarts"):
            return None
        if self.shape == "unknown" and self.decay == 0:
            return None
        return before_decay + self.decay + (self.tail or 0)


@dataclass(frozen=True)
class ScheduleVariant:
    after_end: Literal["hold", "rebound", "raise", "zero"] = "hold"
    zero_peak: Literal["frozen", "rises"] = "frozen"
    group_end: Literal["ratio", "shared"] = "ratio"
    evaluation: Literal["closed-form", "recursive"] = "closed-form"
    warmup_curve: Literal["linear", "cosine", "logarithmic"] = "linear"
    warmup_offset: Literal[0, 1, -1] = 0
    warmup_extra: Literal[0, 1, -1] = 0
    decay_offset: Literal[0, 1, -1] = 0
    decay_extra: Literal[0, 1, -1] = 0
    decay_clock: Literal["phase", "run"] = "phase"

    def __post_init__(self) -> None:
        require_choices(self)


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
