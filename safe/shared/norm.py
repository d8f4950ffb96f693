"""A norm in a form that cannot overflow, and the factors that clip by it."""

import math
from typing import NamedTuple

from stepspec.safe.shared.operations import Operations, Tensor

# Squares that underflow are each below 2**-126, so even 2**32 of them are lost in the rounding of a sum above this.
LEAST_TRUSTED_SUM = 2.0**-64


class Norm(NamedTuple):
    """The norm is `unit * count`, where `unit` is about the largest element or the norm itself.

    `count` is finite unless an element is not.
    """

    unit: Tensor
    count: Tensor


def clipping_factors(ops: Operations, norm: Norm, threshold: Tensor, tiny: float) -> tuple[Tensor, Tensor]:
    """Two factors whose product, which may itself underflow, is `min(1, threshold / norm)`.

    Both are NaN if the norm is not finite. `tiny` is the smallest normal number of the norm's dtype.
    """
    share = threshold / norm.count
    clips, finite = share < norm.unit, ops.isfinite(norm.count)
    first = ops.clip(ops.sqrt(share) / ops.sqrt(norm.unit), tiny, 1.0)
    # The second makes up for whatever error the first has. The clip keeps XLA from merging the two divisions.
    second = ops.clip(share / first, 0.0, math.inf) / norm.unit
    return ops.where(finite, ops.where(clips, first, 1.0), math.nan), ops.where(clips, second, 1.0)
