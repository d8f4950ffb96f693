"""The four floating-point formats that the specification covers."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = Literal["float16", "bfloat16", "float32", "float64"]
Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Format:
    """An IEEE-style binary floating-point format. Get one from `format_of`.

    Args:
        name: The name of its dtype.
        precision: The number of significand bits, including the implicit one.
        min_exponent: The smallest normal number is `2**min_exponent`.

    Example:
        >>> half = Format("float16", precision=11, min_exponent=-14)
        >>> half.largest, half.smallest_subnormal == 2**-24
        (65504.0, True)
    """

    name: DType
    precision: int
    min_exponent: int

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy dtype, which for bfloat16 is that of ml_dtypes."""
        if self.name != "bfloat16":
            return np.dtype(self.name)
        # Imported on first use, since the import takes over a second.
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return dtype

    @property
    def unit_roundoff(self) -> float:
        """The largest relative error of one rounding, written u in the specification."""
        return math.ldexp(1.0, -self.precision)

    @property
    def smallest_normal(self) -> float:
        """The smallest positive number that has full precision."""
        return math.ldexp(1.0, self.min_exponent)

    @property
    def smallest_subnormal(self) -> float:
        """The smallest positive number."""
        return math.ldexp(1.0, self.min_exponent - self.precision + 1)

    @property
    def largest(self) -> float:
        """The largest finite number."""
        return math.ldexp(2.0 - 2 * self.unit_roundoff, 1 - self.min_exponent)


FLOAT16 = Format("float16", 11, -14)
BFLOAT16 = Format("bfloat16", 8, -126)
FLOAT32 = Format("float32", 24, -126)
FLOAT64 = Format("float64", 53, -1022)

DTYPES: tuple[DType, ...] = ("float16", "bfloat16", "float32", "float64")
_FORMATS = {str(entry.name): entry for entry in (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)}


@cache
def format_of(dtype: str | np.dtype[Any]) -> Format:
    """Return the `Format` of a dtype.

    Args:
        dtype: "float16", "bfloat16", "float32" or "float64", as a name or a NumPy dtype.

    Raises:
        ValueError: It is any other dtype.

    Example:
        >>> format_of("bfloat16").precision
        8
    """
    if str(dtype) not in _FORMATS:
        raise ValueError(f"dtype must be one of {', '.join(DTYPES)}, not {dtype}")
    return _FORMATS[str(dtype)]
