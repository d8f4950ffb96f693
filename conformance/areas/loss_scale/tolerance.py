"""The acceptable intervals, as the section "Tolerance" of `spec/loss-scale.md` derives them."""

import math

import numpy as np

from stepspec.conformance.areas.loss_scale.case import ScalerSetting
from stepspec.conformance.areas.loss_scale.observe import Step, weight_dtype
from stepspec.conformance.core.mismatch import Interval
from stepspec.reference.formats import FLOAT16, FLOAT32, Array, format_of

SCALE_ROUNDINGS = 4
BACKWARD_ROUNDINGS = 2
UNSCALE_ROUNDINGS = 4


def acceptable_scale(scale: float) -> Interval:
    return Interval.around(scale, scale * SCALE_ROUNDINGS * FLOAT32.unit_roundoff)


def acceptable_weights(setting: ScalerSetting, step: Step, may_underflow: bool) -> tuple[Array, Array]:
    """The bounds on the weights after SGD at rate 1 has applied the step's true gradient."""
    exact, size = step.weights_before - step.gradient, np.abs(step.gradient)
    relative = BACKWARD_ROUNDINGS * setting.format.unit_roundoff + UNSCALE_ROUNDINGS * FLOAT32.unit_roundoff
    slack = size * relative + 2 * np.abs(exact) * format_of(weight_dtype(setting)).unit_roundoff
    if may_underflow and setting.format is FLOAT16 and step.scale_before >= FLOAT32.smallest_normal:
        slack += size * (step.scale_before * np.minimum(size, 1) < FLOAT16.smallest_normal)
    return exact - slack, exact + slack


def may_overflow(setting: ScalerSetting, step: Step) -> bool:
    """Whether the scaled backward pass may overflow the dtype. A compiler that computes in a wider one may hide it."""
    largest = step.scale_before * max(1.0, float(np.max(np.abs(step.gradient))))
    if setting.subject.variant.detects == "norm":
        norm = step.scale_before * float(np.linalg.norm(step.gradient))
        # The halving leaves room for the rounding of the squares and their sum.
        if norm > min(setting.format.largest, math.sqrt(FLOAT32.largest / 2)):
            return True
    return bool(
        largest > setting.format.largest * (1 - 2 * setting.format.unit_roundoff * (setting.format is not FLOAT32))
    )


def overflowed(setting: ScalerSetting, step: Step) -> bool:
    """Whether the step counts as an overflow: it was poisoned, or it may have overflowed and the weights stayed put."""
    if setting.subject.tracks_only:
        return step.poisoned
    return step.poisoned or (may_overflow(setting, step) and np.array_equal(step.weights, step.weights_before))
