"""The loss-scale edge cases as vectors. The records' docstrings become the descriptions in the schema."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepspec.adapters import (
    LossScaleSubject,
)
from stepspec.conformance.areas.loss_scale.tolerance import BACKWARD_ROUNDINGS, SCALE_ROUNDINGS, UNSCALE_ROUNDINGS
from stepspec.conformance.core.area import Area
from stepspec.conformance.core.mismatch import Interval
from stepspec.conformance.core.vectors import (
    Bits,
    Bounds,
    Vector,
    bounds,
    each_bits,
    each_bounds,
    each_edge,
    never_called,
    with_full_domain,
)
from stepspec.reference import loss_scale
from stepspec.reference.formats import FLOAT32
from stepspec.reference.rounding import round_to


@dataclass(frozen=True)
class ScalerStep:
    """`gradient` is the true one, before scaling. `applied` bounds the gradient that SGD is given, unless it skips."""

    restore_first: bool
    gradient: tuple[Bits, ...]
    applied: tuple[Bounds, ...] | None
    scale: Bounds


@dataclass(frozen=True)
class ScalerVector(Vector):
    """With `aborts`, the last step must end the run."""

    steps: tuple[ScalerStep, ...]
    aborts: bool


def vectors(area: Area[Any, Any]) -> Iterator[ScalerVector]:
    subject = with_full_domain(LossScaleSubject("reference", never_called, dtypes=("float32",)))
    relative = (BACKWARD_ROUNDINGS + UNSCALE_ROUNDINGS) * FLOAT32.unit_roundoff
    for _, case, head in each_edge(area, subject):
        state, changes, steps, aborts = loss_scale.initial_state(case.config), 0, [], False
        for index, each in enumerate(case.each_step()):
            gradient, before = round_to(case.gradient(each), "float32").astype(np.float64), state.scale
            try:
                state = loss_scale.advance(state, each.poison is not None, case.config)
            except loss_scale.FloorReachedError:
                aborts = True
            # These bounds are not taken from the observed scale, so each change adds its roundings.
            changes += state.scale != before
            scale = Interval.around(state.scale, state.scale * changes * SCALE_ROUNDINGS * FLOAT32.unit_roundoff)
            scale = Interval(1.0, FLOAT32.largest) if head["rule"] == "SCALE-CEILING" else scale
            slack = np.abs(gradient) * relative
            applied = None if each.poison is not None else each_bounds(gradient - slack, gradient + slack)
            steps.append(ScalerStep(index == case.resume_at, each_bits(gradient), applied, bounds(*scale)))
            if aborts:
                break
        yield ScalerVector(**head, steps=tuple(steps), aborts=aborts)
