"""Gradient clipping, as `spec/clipping.md` defines it.

Gradients are a sequence of leaves: arrays, `Sparse` slices, or None where a parameter has no gradient. Results are
dense, in each leaf's own dtype. Pass float64 copies to see a result before it is rounded.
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
    """The gradient that a leaf stands for, as float64: slices at the same index add up."""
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
    """The norm of all the leaves as one vector; infinite only if an element is, or float64 cannot hold it."""
    return float(_global_norm(grads, order).times(1.0))


def clip_by_global_norm(
    grads: Iterable[Leaf], threshold: float, order: float = 2.0, eps: float = 0.0
) -> list[Array | None]:
    """`g * min(1, threshold / (norm + eps))`, with one norm over all the leaves.

    Pascanu, Mikolov and Bengio, "On the difficulty of training recurrent neural networks", 2013.
    """
    leaves = list(grads)
    norm = _global_norm(leaves, order) + _small("eps", eps)
    factor = _factor(norm, _limit(threshold), norm)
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
    """`g * min(1, threshold / (norm + eps))`, with a norm for each leaf."""
    return [clip_by_global_norm([leaf], threshold, order, eps)[0] for leaf in grads]


def clip_by_tensor_rms(grads: Iterable[Leaf], threshold: float, eps: float = 0.0) -> list[Array | None]:
    """`g * min(1, threshold / (rms + eps))`, with the root mean square of each leaf."""
    limit = _limit(threshold)

    def clip(leaf: Array | Sparse) -> Array:
        values = dense(leaf)
        rms = wide_norm(values) / Wide.of(math.sqrt(max(values.size, 1))) + _small("eps", eps)
        return _scaled(leaf, _factor(rms, limit, rms))

    return [None if leaf is None else clip(leaf) for leaf in grads]


def clip_by_value(grads: Iterable[Leaf], threshold: float) -> list[Array | None]:
    """Each element clamped to `[-threshold, threshold]`. NaN stays NaN."""
    _limit(threshold)
    return [None if leaf is None else _like(leaf, np.clip(dense(leaf), -threshold, threshold)) for leaf in grads]


def clip_adaptive(
    grads: Iterable[Leaf],
    weights: Iterable[Array],
    threshold: float,
    weight_floor: float = 1e-3,
    unit_axis: UnitAxis = "last",
    norm_floor: float = 0.0,
) -> list[Array | None]:
    """Each unit's gradient norm held to `threshold * max(the unit's weight norm, weight_floor)`.

    Brock, De, Smith and Simonyan, "High-performance large-scale image recognition without normalization", 2021.
    """
    ratio = _limit(threshold)
    require(0 < weight_floor < math.inf, "weight_floor", weight_floor, "positive and finite")

    def clip(leaf: Array | Sparse, weight: Array) -> Array:
        require(weight.shape == leaf.shape, "the shape of a weight", weight.shape, f"its gradient's, {leaf.shape}")
        axes = unit_axes(weight.shape, unit_axis)
        norm = wide_norm(dense(leaf), axes=axes)
        limit = ratio * wide_norm(dense(weight), axes=axes).maximum(Wide.of(weight_floor))
        return _scaled(leaf, _factor(norm, limit, norm.maximum(_small("norm_floor", norm_floor))))

    return [None if leaf is None else clip(leaf, weight) for leaf, weight in zip(grads, weights, strict=True)]


def unit_axes(shape: tuple[int, ...], unit_axis: UnitAxis) -> tuple[int, ...]:
    """The axes that one unit of adaptive clipping spans."""
    ClipVariant(unit_axis=unit_axis)  # Refuses an unknown choice.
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
        # The squares of narrower numbers are exact in float64, and far inside its range.
        return Wide.of(math.sqrt(plain_sum_of_squares(values)))
    return wide_norm(values, order)


def _as_array(leaf: Array | Sparse) -> Array:
    return leaf if isinstance(leaf, np.ndarray) and leaf.dtype.kind != "c" else dense(leaf)


def _limit(threshold: float) -> Wide:
    require(threshold >= 0, "threshold", threshold, "zero or more")
    return Wide.of(threshold)


def _small(name: str, value: float) -> Wide:
    require(0 <= value < math.inf, name, value, "finite and not negative")
    return Wide.of(value)


def _factor(norm: Wide, limit: Wide, divisor: Wide) -> Wide:
    """`limit / divisor` where the norm exceeds the limit, 1 where it does not, NaN where it is not finite."""
    clips, ratio = norm.exceeds(limit), limit / divisor
    mantissa = np.where(np.isfinite(norm.mantissa), np.where(clips, ratio.mantissa, 1.0), np.nan)
    return Wide(mantissa, np.where(clips, ratio.exponent, 0).astype(np.intc))


def _scaled(leaf: Array | Sparse, factor: Wide) -> Array:
    return _like(leaf, factor.times(dense(leaf)))


def _scale_block(factor: Wide, plain_factor: float, block: tuple[list[Array], list[Array]]) -> None:
    with np.errstate(under="ignore", invalid="ignore"):
        for piece, result in zip(*block, strict=True):
            if result.dtype == np.float32:
                # The same product and the same one rounding, with nothing stored between them.
                np.multiply(piece, plain_factor, out=result, dtype=np.float64)
            else:
                result[...] = round_to(factor.times(dense(piece)), result.dtype)


def _like(leaf: Array | Sparse, values: Array) -> Array:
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
