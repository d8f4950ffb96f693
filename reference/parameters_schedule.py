"""The parameters of a learning-rate schedule. Import them from `stepspec.reference.parameters`."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

from stepspec.reference.parameters_validation import require, require_choices, require_count

Shape: TypeAlias = Literal[
    "constant", "cosine", "linear", "polynomial", "exponential", "inverse-sqrt", "restarts",
    "one-cycle-cosine", "one-cycle-linear", "one-minus-sqrt", "unknown",
]  # fmt: skip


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
