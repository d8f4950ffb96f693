"""The one rounding that every reference result goes through."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stepspec.reference.formats import BFLOAT16, Array, format_of


def round_to(values: ArrayLike, dtype: str | np.dtype[Any]) -> Array:
    """Round once to the nearest value of a dtype. Ties go to even, and values that are too large become infinite.

    Args:
        values: A number or an array, read as float64.
        dtype: "float16", "bfloat16", "float32" or "float64", as a name or a NumPy dtype.

    Returns:
        An array of that dtype, which is 0-d for a number.

    Example:
        >>> round_to([2049, 70000], "float16").tolist()
        [2048.0, inf]
    """
    target = format_of(dtype)
    exact = np.asarray(values, dtype=np.float64)
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        if target is BFLOAT16:
            # Older ml_dtypes rounds twice, through float32. Round here, so that its cast is exact.
            spacing = np.maximum(np.frexp(exact)[1], target.min_exponent + 1) - target.precision
            exact = np.asarray(np.ldexp(np.rint(np.ldexp(exact, -spacing)), spacing))
        return exact.astype(target.numpy)
