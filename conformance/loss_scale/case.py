"""A loss-scale case: a config and a history of steps, some of which overflow."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from stepspec.adapters import LossScaleSubject, ScalerConfig
from stepspec.conformance.setting import Setting
from stepspec.conformance.text import config_text, number
from stepspec.reference.formats import Array

ScalerSetting: TypeAlias = Setting[LossScaleSubject]

# Few bits, so that a power-of-two scale leaves each exact in every dtype; a zero, since zero times infinity is NaN.
_PATTERN = (1.0, 0.0, -2.0, 1.5, -1.0)


@dataclass(frozen=True)
class Steps:
    """`count` steps whose true gradient is `size` times a fixed pattern, with `poison` at the flat index `position`."""

    count: int = 1
    size: float = 1.0
    poison: float | None = None
    position: int = 0


@dataclass(frozen=True)
class ScalerCase:
    """With `resume_at`, the scaler is saved after that many steps and loaded into a new one."""

    config: ScalerConfig
    history: tuple[Steps, ...]
    shapes: tuple[tuple[int, ...], ...] = ((2,), (1,))
    resume_at: int | None = None

    def each_step(self) -> list[Steps]:
        return [steps for steps in self.history for _ in range(steps.count)]

    def gradient(self, steps: Steps) -> Array:
        """All the leaves as one vector."""
        values: Array = steps.size * np.resize(_PATTERN, sum(map(math.prod, self.shapes)))
        if steps.poison is not None:
            values[steps.position % values.size] = steps.poison
        return values

    def leaves(self, vector: Array) -> list[Array]:
        parts = np.split(vector, np.cumsum([math.prod(shape) for shape in self.shapes])[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]


def finite(count: int = 1) -> Steps:
    return Steps(count)


def overflow(count: int = 1) -> Steps:
    return Steps(count, poison=math.inf)


def describe(case: ScalerCase) -> list[str]:
    lines = [config_text(case.config, always=("initial_scale", "growth_interval"))]
    lines.append("steps: " + ", ".join(map(_describe_steps, case.history)))
    return lines if case.resume_at is None else [*lines, f"saved and restored after step {case.resume_at}"]


def _describe_steps(steps: Steps) -> str:
    if steps.poison is None:
        return f"{steps.count} finite" + ("" if steps.size == 1 else f" (size {number(steps.size)})")
    return f"{steps.count} with {steps.poison}" + (f" at flat index {steps.position}" if steps.position else "")
