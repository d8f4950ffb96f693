"""Non-negative numbers with float64's precision and no limit on their exponent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from stepspec.reference.formats import Array

# Zero sorts below every other exponent, so that it never sets the scale of a sum.
_EXPONENT_OF_ZERO = -100_000


@dataclass(frozen=True)
class Wide:
    """`mantissa * 2**exponent`, element by element, with each mantissa in [0.5, 1) or zero."""

    mantissa: Array
    exponent: Array

    @staticmethod
    def of(value: ArrayLike, exponent: Array | int = 0) -> "Wide":
        mantissa, shift = np.frexp(np.asarray(value, dtype=np.float64))
        return Wide(mantissa, np.where(mantissa == 0, _EXPONENT_OF_ZERO, shift + exponent).astype(np.intc))

    def __mul__(self, other: "Wide") -> "Wide":
        return Wide.of(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def __truediv__(self, other: "Wide") -> "Wide":
        with np.errstate(divide="ignore", invalid="ignore"):
            return Wide.of(self.mantissa / other.mantissa, self.exponent - other.exponent)

    def __add__(self, other: "Wide") -> "Wide":
        mine, theirs, exponent = self._aligned(other)
        return Wide.of(mine + theirs, exponent)

    def maximum(self, other: "Wide") -> "Wide":
        mine, theirs, exponent = self._aligned(other)
        return Wide.of(np.maximum(mine, theirs), exponent)

    def exceeds(self, other: "Wide") -> Array:
        mine, theirs, _ = self._aligned(other)
        return mine > theirs

    def times(self, values: ArrayLike) -> Array:
        """`values` multiplied by this number, as float64."""
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            return np.asarray(np.ldexp(np.asarray(values) * self.mantissa, self.exponent))

    def _aligned(self, other: "Wide") -> tuple[Array, Array, Array]:
        exponent = np.maximum(self.exponent, other.exponent)
        with np.errstate(under="ignore"):
            mine = np.ldexp(self.mantissa, self.exponent - exponent)
            return mine, np.ldexp(other.mantissa, other.exponent - exponent), exponent


def wide_norm(values: Array, order: float = 2.0, axes: Sequence[int] | None = None) -> Wide:
    """The norm of float64 `values`: a scalar, or over `axes`, which are kept with length one."""
    axis, keep = (None, False) if axes is None else (tuple(axes), True)
    magnitudes = np.abs(values)
    peak = Wide.of(np.max(magnitudes, axis=axis, keepdims=keep, initial=0.0))
    if order == math.inf:
        return peak
    with np.errstate(under="ignore", over="ignore", invalid="ignore"):
        scaled = np.ldexp(magnitudes, -peak.exponent)
        if order == 1:
            return Wide.of(np.sum(scaled, axis=axis, keepdims=keep), peak.exponent)
        if order == 2:
            return Wide.of(np.sqrt(np.sum(scaled * scaled, axis=axis, keepdims=keep)), peak.exponent)
        # With the largest term at exactly 1, no order is high enough to underflow the sum.
        relative = scaled / np.where(peak.mantissa == 0, 1.0, peak.mantissa)
        return peak * Wide.of(np.sum(relative**order, axis=axis, keepdims=keep) ** (1 / order))


def norm_of_norms(norms: Sequence[Wide], order: float) -> Wide:
    """The norm of a vector, from those of its parts."""
    if len(norms) == 1:
        return norms[0]
    mantissas, exponents = np.array([norm.mantissa for norm in norms]), np.array([norm.exponent for norm in norms])
    with np.errstate(under="ignore"):
        scaled = wide_norm(np.ldexp(mantissas, exponents - exponents.max()), order)
    return Wide.of(scaled.mantissa, scaled.exponent + exponents.max())


def sum_of_squares(values: Array) -> Fraction:
    """The sum of the squares of finite float64 `values`, to float64's precision."""
    exponent = math.frexp(float(np.max(np.abs(values), initial=0.0)))[1]
    with np.errstate(under="ignore"):
        return Fraction(float(np.sum(np.square(np.ldexp(values, -exponent))))) * Fraction(4) ** exponent
