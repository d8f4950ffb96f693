"""The acceptable intervals, as the section "Tolerance" of `spec/clipping.md` derives them."""

import math

import numpy as np

from stepspec.conformance.areas.clipping.expected import Expected, repeats
from stepspec.conformance.core.mismatch import Interval
from stepspec.reference.formats import FLOAT16, FLOAT32, Array, Format

NORM_ROUNDINGS = 6
SCALING_ROUNDINGS = 4
LARGEST_SUMMATION_ERROR = 1e-4


def norm_error(expected: Expected, index: int) -> float:
    """The relative error allowed in the norm that scales one leaf."""
    order, scope = expected.config.order, expected.scopes[index]
    unit = _unit_roundoff(expected, index)
    accumulator = min(unit, FLOAT32.unit_roundoff)
    error = NORM_ROUNDINGS * unit + min(scope.elements * accumulator / order, LARGEST_SUMMATION_ERROR)
    norm = float(np.max(scope.norm, initial=0.0))
    if order not in (1, 2, math.inf) and 0 < norm < math.inf:
        error += 2 * (2 + abs(math.log(norm))) * accumulator
    error += max(map(repeats, expected.case.leaves)) * unit
    # Adaptive clipping takes a second norm, that of the weights.
    return 2 * error if expected.kind == "adaptive" else error


def acceptable_gradient(expected: Expected, index: int) -> tuple[Array, Array]:
    """The least and the greatest acceptable value of each element of one leaf."""
    exact, scope, leaf = expected.clipped[index], expected.scopes[index], expected.case.leaves[index]
    unit = _unit_roundoff(expected, index)
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        if expected.kind == "value":
            relative = (2.0 * (scope.norm > scope.limit) + repeats(leaf)) * unit
        else:
            error = norm_error(expected, index)
            may_clip = ~((scope.norm + expected.setting.subject.variant.eps) * (1 + error) < scope.limit)
            relative = (SCALING_ROUNDINGS + repeats(leaf)) * unit + error * may_clip
        slack = np.abs(exact) * relative + _underflow(exact, expected.formats[index])
        if expected.kind == "value" or expected.setting.subject.variant.eps == 0:
            return exact - slack, exact + slack
        # Also accept a library that tests the norm without eps, and leaves a gradient within the limit unchanged.
        other = np.where(scope.norm <= scope.limit * (1 + error), expected.dense[index], exact)
        return np.minimum(exact, other) - slack, np.maximum(exact, other) + slack


def acceptable_norm(expected: Expected) -> Interval:
    errors = [norm_error(expected, index) for index in range(len(expected.case.leaves))]
    return Interval.around(expected.global_norm, expected.global_norm * max(errors, default=0.0))


def _unit_roundoff(expected: Expected, index: int) -> float:
    sharing_a_norm = expected.formats if expected.kind == "global-norm" else [expected.formats[index]]
    return max(entry.unit_roundoff for entry in sharing_a_norm)


def _underflow(exact: Array, stored: Format) -> Array:
    step = stored.smallest_subnormal if stored is FLOAT16 else stored.smallest_normal
    return np.where((exact != 0) & (np.abs(exact) < stored.smallest_normal), step, 0.0)
