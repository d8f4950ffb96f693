"""A loss-scale case: a config and a history of steps, some of which overflow."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from stepspec.adapters import LossScaleSubject, ScalerConfig
from stepspec.conformance.core.large_cases import Layout
from stepspec.conformance.core.setting import Setting
from stepspec.conformance.util.text import config_text, number
from stepspec.reference.formats import Array

ScalerSetting: TypeAlias = Setting[LossScaleSubject]

# The values have few bits, so they stay exact in every dtype under a power-of-two scale. One is zero, since zero times
# infinity is NaN.
PATTERN = (1.0, 0.0, -2.0, 1.5, -1.0)


@dataclass(frozen=True)
class Steps:
    """`count` steps whose true gradient is `size` times a fixed pattern, with `poison` at the flat index `position`."""

    count: int = 1
    size: float = 1.0
    poison: float | None = None
    position: int = 0


@dataclass(frozen=True)
class ScalerCase:
    """A scaler's config and the steps to run it through.

    With `resume_at`, the scaler is saved after that many steps and loaded into a new one. The history is repeated
    `rounds` times. A `layout` overrides `shapes`.
    """

    config: ScalerConfig
    history: tuple[Steps, ...]
    shapes: tuple[tuple[int, ...], ...] = ((2,), (1,))
    resume_at: int | None = None
    rounds: int = 1
    layout: Layout | None = None

    @property
    def leaf_shapes(self) -> tuple[tuple[int, ...], ...]:
        return self.shapes if self.layout is None else self.layout.shapes

    def each_step(self) -> list[Steps]:
        return [steps for steps in self.history for _ in range(steps.count)] * self.rounds

    def gradient(self, steps: Steps) -> Array:
        """The true gradient of `steps`, with all its leaves in one flat vector."""
        size = sum(map(math.prod, self.leaf_shapes))
        values: Array = steps.size * np.tile(PATTERN, -(-size // len(PATTERN)))[:size]
        if steps.poison is not None:
            values[steps.position % values.size] = steps.poison
        return values

    def leaves(self, vector: Array) -> list[Array]:
        if self.layout is not None:
            return self.layout.split(vector)
        parts = np.split(vector, np.cumsum([math.prod(shape) for shape in self.shapes])[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]


def finite(count: int = 1) -> Steps:
    return Steps(count)


def overflow(count: int = 1) -> Steps:
    return Steps(count, poison=math.inf)


def describe(case: ScalerCase) -> list[str]:
    lines = [config_text(case.config, always=("initial_scale", "growth_interval"))]
    lines.append("steps: " + ", ".join(map(_describe_steps, case.history)))
    lines += [f"all of them {case.rounds} times over"] * (case.rounds > 1) + [str(case.layout)] * bool(case.layout)
    return lines if case.resume_at is None else [*lines, f"saved and restored after step {case.resume_at}"]


def _describe_steps(steps: Steps) -> str:
    if steps.poison is None:
        return f"{steps.count} finite" + ("" if steps.size == 1 else f" (size {number(steps.size)})")
    return f"{steps.count} with {steps.poison}" + (f" at flat index {steps.position}" if steps.position else "")
