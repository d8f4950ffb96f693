"""The one rounding that every reference result goes through."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stepspec.reference.formats import BFLOAT16, Array, format_of


def round_to(values: ArrayLike, dtype: str | np.dtype[Any]) -> Array:
    """Round to the nearest value of `dtype`, ties to even, overflowing to infinity."""
    target = format_of(dtype)
    exact = np.asarray(values, dtype=np.float64)
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        if target is BFLOAT16:
            # Older ml_dtypes rounds through float32, which is twice: hand it a value that is already bfloat16.
            spacing = np.maximum(np.frexp(exact)[1], target.min_exponent + 1) - target.precision
            exact = np.asarray(np.ldexp(np.rint(np.ldexp(exact, -spacing)), spacing))
        return exact.astype(target.numpy)
