"""A norm in a form that cannot overflow, and the factors that clip by it."""

import math
from typing import NamedTuple

from stepspec.safe.shared.operations import Operations, Tensor

# A float32 sum of squares above this is accurate: a square that underflows is below 2**-126, so even 2**32 of them add
# up to less than its rounding error.
LEAST_TRUSTED_SUM = 2.0**-64


class Norm(NamedTuple):
    """A norm, stored as the product `unit * count` so that it cannot overflow.

    `unit` is a scale: about the largest element, or the norm itself. `count` is the norm of the elements divided by
    `unit`, and is finite unless an element is not.
    """

    unit: Tensor
    count: Tensor


def clipping_factors(ops: Operations, norm: Norm, threshold: Tensor, tiny: float) -> tuple[Tensor, Tensor]:
    """Return `min(1, threshold / norm)` as two factors to apply in turn, since their product may underflow.

    Both are NaN if the norm is not finite. `tiny` is the smallest normal number of the norm's dtype.
    """
    share = threshold / norm.count
    clips, finite = share < norm.unit, ops.isfinite(norm.count)
    first = ops.clip(ops.sqrt(share) / ops.sqrt(norm.unit), tiny, 1.0)
    # Dividing by `first` cancels its rounding error. The clip stops XLA from merging the two divisions.
    second = ops.clip(share / first, 0.0, math.inf) / norm.unit
    return ops.where(finite, ops.where(clips, first, 1.0), math.nan), ops.where(clips, second, 1.0)
