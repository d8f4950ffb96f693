"""Gradient clipping, as `spec/clipping.md` defines it.

Gradients are a sequence of leaves: arrays, `Sparse` slices, or None where a parameter has no gradient. Each clipper
returns a list of new dense arrays, rounded once to each leaf's own dtype, and None for None. Pass float64 copies to see
a result before it is rounded. Where a norm is NaN or infinite, every element that it scales becomes NaN. An argument
outside its stated range, or a complex gradient, raises `ValueError`.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from stepspec.reference.blocks import LONG, blocks, in_parallel, plain_sum_of_squares
from stepspec.reference.formats import Array, format_of
from stepspec.reference.parameters import ClipVariant, Sparse, UnitAxis, require
from stepspec.reference.rounding import round_to
from stepspec.reference.wide import Wide, norm_of_norms, wide_norm

Leaf: TypeAlias = Array | Sparse | None


def dense(leaf: Array | Sparse) -> Array:
    """Return a leaf as a dense float64 array.

    Args:
        leaf: A real array, or `Sparse` slices. Slices with the same index are added up.

    Example:
        >>> from stepspec.reference.parameters import Sparse
        >>> dense(Sparse(np.array([2, 2]), np.float32([1, 3]), shape=(3,))).tolist()
        [0.0, 0.0, 4.0]
    """
    if not isinstance(leaf, Sparse):
        require(not np.iscomplexobj(leaf), "a gradient", "complex", "real")
        return np.asarray(leaf, dtype=np.float64)
    values, result = dense(leaf.values), np.zeros(leaf.shape)
    result[leaf.indices] = values
    rows, counts = np.unique(leaf.indices, return_counts=True)
    for row in rows[counts > 1]:
        result[row] = np.apply_along_axis(_exact_sum, 0, values[leaf.indices == row])
    return result


def global_norm(grads: Iterable[Leaf], order: float = 2.0) -> float:
    """Return the p-norm of all the leaves as one vector. No intermediate overflows or underflows.

    Args:
        grads: The leaves.
        order: The p of the norm, from 1 to `math.inf`.

    Example:
        >>> global_norm([np.float16([300]), None, np.float16([400])])  # the squares do not fit in float16
        500.0
    """
    return float(_global_norm(grads, order).times(1.0))


def clip_by_global_norm(
    grads: Iterable[Leaf], threshold: float, order: float = 2.0, eps: float = 0.0
) -> list[Array | None]:
    """Return `g * min(1, threshold / (norm + eps))`, with one norm over all the leaves.

    Pascanu, Mikolov and Bengio, "On the difficulty of training recurrent neural networks", 2013.

    Args:
        grads: The leaves.
        threshold: The largest norm to let through; zero or more.
        order: The p of the norm, from 1 to `math.inf`.
        eps: Added to the norm; zero or more. PyTorch uses 1e-6.

    Example:
        >>> clip_by_global_norm([np.float32([6]), None, np.float32([8])], threshold=5)
        [array([3.], dtype=float32), None, array([4.], dtype=float32)]
    """
    leaves = list(grads)
    norm = _global_norm(leaves, order) + _non_negative("eps", eps)
    factor = _factor(norm, _checked_threshold(threshold), norm)
    present = [leaf for leaf in leaves if leaf is not None]
    results = [
        np.empty(leaf.shape if isinstance(leaf, Sparse) else np.shape(leaf), format_of(_dtype(leaf)).numpy)
        for leaf in present
    ]
    pairs = zip(blocks(map(_as_array, present)), blocks(results), strict=True)
    in_parallel(partial(_scale_block, factor, float(factor.times(1.0))), pairs)
    remaining = iter(results)
    return [None if leaf is None else next(remaining) for leaf in leaves]


def clip_by_tensor_norm(
    grads: Iterable[Leaf], threshold: float, order: float = 2.0, eps: float = 0.0
) -> list[Array | None]:
    """Return `g * min(1, threshold / (norm + eps))`, with a separate norm for each leaf.

    Args:
        grads: The leaves.
        threshold: The largest norm that a leaf may have; zero or more.
        order: The p of the norm, from 1 to `math.inf`.
        eps: Added to each norm; zero or more.

    Example:
        >>> clip_by_tensor_norm([np.float32([6, 8]), np.float32([1])], threshold=5)
        [array([3., 4.], dtype=float32), array([1.], dtype=float32)]
    """
    return [clip_by_global_norm([leaf], threshold, order, eps)[0] for leaf in grads]


def clip_by_tensor_rms(grads: Iterable[Leaf], threshold: float, eps: float = 0.0) -> list[Array | None]:
    """Return `g * min(1, threshold / (rms + eps))`, with the root mean square of each leaf.

    Args:
        grads: The leaves.
        threshold: The largest root mean square that a leaf may have; zero or more.
        eps: Added to each root mean square; zero or more.

    Example:
        >>> clip_by_tensor_rms([np.float32([4, 0, 0, 0])], threshold=1)
        [array([2., 0., 0., 0.], dtype=float32)]
    """
    limit = _checked_threshold(threshold)

    def clip(leaf: Array | Sparse) -> Array:
        values = dense(leaf)
        rms = wide_norm(values) / Wide.of(math.sqrt(max(values.size, 1))) + _non_negative("eps", eps)
        return _scaled(leaf, _factor(rms, limit, rms))

    return [None if leaf is None else clip(leaf) for leaf in grads]


def clip_by_value(grads: Iterable[Leaf], threshold: float) -> list[Array | None]:
    """Return each element clamped to `[-threshold, threshold]`. NaN stays NaN.

    Args:
        grads: The leaves.
        threshold: The largest magnitude to let through; zero or more.

    Example:
        >>> clip_by_value([np.float32([-3, 0.5, np.inf])], threshold=1)[0].tolist()
        [-1.0, 0.5, 1.0]
    """
    _checked_threshold(threshold)
    return [None if leaf is None else _round_like(leaf, np.clip(dense(leaf), -threshold, threshold)) for leaf in grads]


def clip_adaptive(
    grads: Iterable[Leaf],
    weights: Iterable[Array],
    threshold: float,
    weight_floor: float = 1e-3,
    unit_axis: UnitAxis = "last",
    norm_floor: float = 0.0,
) -> list[Array | None]:
    """Clip each unit's gradient norm to `threshold * max(the unit's weight norm, weight_floor)`.

    A unit is the weights of one output, such as a column of a matrix. Brock, De, Smith and Simonyan,
    "High-performance large-scale image recognition without normalization", 2021.

    Args:
        grads: The leaves.
        weights: For each leaf, its parameter's value, of the same shape.
        threshold: The largest ratio of a gradient norm to a weight norm; zero or more.
        weight_floor: The smallest weight norm that is used, so that zero weights can move; above zero.
        unit_axis: The axis that indexes the units; see `unit_axes`.
        norm_floor: The smallest gradient norm that is divided by; zero or more.

    Example:
        >>> clip_adaptive([np.float32([6, 8])], [np.float32([0, 10])], threshold=0.5)
        [array([3., 4.], dtype=float32)]
    """
    ratio = _checked_threshold(threshold)
    require(0 < weight_floor < math.inf, "weight_floor", weight_floor, "positive and finite")

    def clip(leaf: Array | Sparse, weight: Array) -> Array:
        require(weight.shape == leaf.shape, "the shape of a weight", weight.shape, f"its gradient's, {leaf.shape}")
        axes = unit_axes(weight.shape, unit_axis)
        norm = wide_norm(dense(leaf), axes=axes)
        limit = ratio * wide_norm(dense(weight), axes=axes).maximum(Wide.of(weight_floor))
        return _scaled(leaf, _factor(norm, limit, norm.maximum(_non_negative("norm_floor", norm_floor))))

    return [None if leaf is None else clip(leaf, weight) for leaf, weight in zip(grads, weights, strict=True)]


def unit_axes(shape: tuple[int, ...], unit_axis: UnitAxis) -> tuple[int, ...]:
    """Return the axes over which adaptive clipping takes one unit's norm.

    Args:
        shape: The leaf's shape. A scalar or a vector is one unit.
        unit_axis: The axis that indexes the units, "first" or "last". "last-multihead" is "last", except that a leaf
            with at most one axis longer than 1 is one unit, and a unit of any other 3-D leaf spans axis 0 alone.

    Example:
        >>> [unit_axes((8, 4, 2), axis) for axis in ("first", "last", "last-multihead")]
        [(1, 2), (0, 1), (0,)]
    """
    ClipVariant(unit_axis=unit_axis)  # Raises ValueError for an unknown unit_axis.
    axes = tuple(range(len(shape)))
    if len(shape) <= 1:
        return axes
    if unit_axis == "last-multihead" and sum(length != 1 for length in shape) <= 1:
        return axes
    if unit_axis == "last-multihead" and len(shape) == 3:
        return (0,)
    return axes[1:] if unit_axis == "first" else axes[:-1]


def _global_norm(grads: Iterable[Leaf], order: float) -> Wide:
    require(order >= 1, "order", order, "at least 1")
    arrays = [_as_array(leaf) for leaf in grads if leaf is not None]
    return norm_of_norms(in_parallel(partial(_block_norm, order), blocks(arrays)), order)


def _block_norm(order: float, pieces: list[Array]) -> Wide:
    values = np.concatenate([np.zeros(0), *pieces], dtype=np.float64, casting="unsafe")
    if order == 2 and values.size >= LONG and all(piece.itemsize < 8 for piece in pieces):
        # Squares of float32 or narrower values are exact in float64 and cannot overflow, so skip the rescaling.
        return Wide.of(math.sqrt(plain_sum_of_squares(values)))
    return wide_norm(values, order)


def _as_array(leaf: Array | Sparse) -> Array:
    return leaf if isinstance(leaf, np.ndarray) and leaf.dtype.kind != "c" else dense(leaf)


def _checked_threshold(threshold: float) -> Wide:
    require(threshold >= 0, "threshold", threshold, "zero or more")
    return Wide.of(threshold)


def _non_negative(name: str, value: float) -> Wide:
    require(0 <= value < math.inf, name, value, "finite and not negative")
    return Wide.of(value)


def _factor(norm: Wide, limit: Wide, divisor: Wide) -> Wide:
    """`limit / divisor` where the norm exceeds the limit, 1 where it does not, NaN where it is not finite."""
    clips, ratio = norm.exceeds(limit), limit / divisor
    mantissa = np.where(np.isfinite(norm.mantissa), np.where(clips, ratio.mantissa, 1.0), np.nan)
    return Wide(mantissa, np.where(clips, ratio.exponent, 0).astype(np.intc))


def _scaled(leaf: Array | Sparse, factor: Wide) -> Array:
    return _round_like(leaf, factor.times(dense(leaf)))


def _scale_block(factor: Wide, plain_factor: float, block: tuple[list[Array], list[Array]]) -> None:
    with np.errstate(under="ignore", invalid="ignore"):
        for piece, result in zip(*block, strict=True):
            if result.dtype == np.float32:
                # Multiplies in float64 and rounds once, as the other branch does, but with no temporary array.
                np.multiply(piece, plain_factor, out=result, dtype=np.float64)
            else:
                result[...] = round_to(factor.times(dense(piece)), result.dtype)


def _round_like(leaf: Array | Sparse, values: Array) -> Array:
    return round_to(values, _dtype(leaf))


def _dtype(leaf: Array | Sparse) -> np.dtype[Any]:
    return np.asarray(leaf.values if isinstance(leaf, Sparse) else leaf).dtype


def _exact_sum(values: Array) -> float:
    if not np.isfinite(values).all():
        return float(sum(values.tolist()))
    total = sum(map(Fraction, values.tolist()))
    try:
        return float(total)
    except OverflowError:
        return math.inf if total > 0 else -math.inf
