"""Non-negative numbers with float64's precision and no limit on their exponent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from stepspec.reference.formats import Array

# Zero gets the lowest exponent, so that a sum is always aligned to its other term.
_EXPONENT_OF_ZERO = -100_000


@dataclass(frozen=True)
class Wide:
    """An array of `mantissa * 2**exponent`, which neither overflows nor underflows. It supports `*`, `/` and `+`.

    Args:
        mantissa: float64 values, each in [0.5, 1) or zero.
        exponent: Integers of the same shape.

    Example:
        >>> huge = Wide.of(2.0**1000)
        >>> float((huge * huge / huge).times(1.0)) == 2.0**1000
        True
    """

    mantissa: Array
    exponent: Array

    @staticmethod
    def of(value: ArrayLike, exponent: Array | int = 0) -> "Wide":
        """Return `value * 2**exponent` as a `Wide`.

        Args:
            value: A non-negative number or array.
            exponent: An integer, or an array of them.
        """
        mantissa, shift = np.frexp(np.asarray(value, dtype=np.float64))
        return Wide(mantissa, np.where(mantissa == 0, _EXPONENT_OF_ZERO, shift + exponent).astype(np.intc))

    def __mul__(self, other: "Wide") -> "Wide":
        return Wide.of(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def __truediv__(self, other: "Wide") -> "Wide":
        with np.errstate(divide="ignore", invalid="ignore"):
            return Wide.of(self.mantissa / other.mantissa, self.exponent - other.exponent)

    def __add__(self, other: "Wide") -> "Wide":
        left, right, exponent = self._aligned(other)
        return Wide.of(left + right, exponent)

    def maximum(self, other: "Wide") -> "Wide":
        """Return the element-wise maximum.

        Args:
            other: The numbers to compare with.
        """
        left, right, exponent = self._aligned(other)
        return Wide.of(np.maximum(left, right), exponent)

    def exceeds(self, other: "Wide") -> Array:
        """Return `self > other`, element by element.

        Args:
            other: The numbers to compare with.
        """
        left, right, _ = self._aligned(other)
        return left > right

    def times(self, values: ArrayLike) -> Array:
        """Return `values * self` as a float64 array. `times(1.0)` converts to float64.

        Args:
            values: A number or array, of either sign.
        """
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            return np.asarray(np.ldexp(np.asarray(values) * self.mantissa, self.exponent))

    def _aligned(self, other: "Wide") -> tuple[Array, Array, Array]:
        exponent = np.maximum(self.exponent, other.exponent)
        with np.errstate(under="ignore"):
            left = np.ldexp(self.mantissa, self.exponent - exponent)
            return left, np.ldexp(other.mantissa, other.exponent - exponent), exponent


def wide_norm(values: Array, order: float = 2.0, axes: Sequence[int] | None = None) -> Wide:
    """Return a p-norm as a `Wide`, with no overflow or underflow.

    Args:
        values: A float64 array.
        order: The p of the norm, from 1 to `math.inf`.
        axes: The axes to reduce, which are kept with length 1. By default, all are reduced to a scalar.

    Example:
        >>> float(wide_norm(np.array([3.0, 4.0]) * 2.0**600).times(2.0**-600))
        5.0
    """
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
        # Divide so that the largest term is exactly 1. The sum then cannot underflow, whatever the order.
        relative = scaled / np.where(peak.mantissa == 0, 1.0, peak.mantissa)
        return peak * Wide.of(np.sum(relative**order, axis=axis, keepdims=keep) ** (1 / order))


def norm_of_norms(norms: Sequence[Wide], order: float) -> Wide:
    """Return the p-norm of a vector from the p-norms of its parts.

    Args:
        norms: One scalar norm or more.
        order: The p of those norms and of the result.

    Example:
        >>> float(norm_of_norms([Wide.of(3.0), Wide.of(4.0)], order=2).times(1.0))
        5.0
    """
    if len(norms) == 1:
        return norms[0]
    mantissas, exponents = np.array([norm.mantissa for norm in norms]), np.array([norm.exponent for norm in norms])
    with np.errstate(under="ignore"):
        scaled = wide_norm(np.ldexp(mantissas, exponents - exponents.max()), order)
    return Wide.of(scaled.mantissa, scaled.exponent + exponents.max())


def sum_of_squares(values: Array) -> Fraction:
    """Return the sum of squares to float64's precision, as a `Fraction`, which cannot overflow.

    Args:
        values: A finite float64 array.

    Example:
        >>> sum_of_squares(np.array([3.0, 4.0]))
        Fraction(25, 1)
    """
    exponent = math.frexp(float(np.max(np.abs(values), initial=0.0)))[1]
    with np.errstate(under="ignore"):
        return Fraction(float(np.sum(np.square(np.ldexp(values, -exponent))))) * Fraction(4) ** exponent
