"""Gradient accumulation, as `spec/accumulation.md` defines it."""

import math
from collections.abc import Sequence

import numpy as np

from stepspec.reference.formats import Array
from stepspec.reference.parameters import require, require_count
from stepspec.reference.rounding import round_to


def big_batch(micro_batches: Sequence[Sequence[Array]], sizes: Sequence[int] | None = None) -> list[Array]:
    """Return the gradient that one big batch would give: `sum(size * grads) / sum(sizes)`.

    Args:
        micro_batches: Each micro-batch's mean gradient, as a sequence of leaves.
        sizes: The number of examples in each; 1 by default. A micro-batch of size 0 is ignored.

    Returns:
        The leaves, each rounded once to its dtype in the first micro-batch that is not ignored.

    Raises:
        ValueError: There is not one whole, non-negative size for each micro-batch, or all sizes are 0.

    Example:
        >>> big_batch([[np.float32([4])], [np.float32([0])]], sizes=[1, 3])
        [array([1.], dtype=float32)]
    """
    sizes = [1] * len(micro_batches) if sizes is None else sizes
    require(len(sizes) == len(micro_batches), "the number of sizes", len(sizes), str(len(micro_batches)))
    for size in sizes:
        require_count("size", size, 0)
    require(sum(sizes) > 0, "the total size", sum(sizes), "at least 1")
    counted = [grads for grads, size in zip(micro_batches, sizes, strict=True) if size]
    weights = [size for size in sizes if size]
    return [round_to(_weighted_mean(leaves, weights), leaves[0].dtype) for leaves in zip(*counted, strict=True)]


def _weighted_mean(leaves: Sequence[Array], sizes: Sequence[int]) -> Array:
    stacked = np.stack([leaf.astype(np.float64) for leaf in leaves])
    with np.errstate(under="ignore", invalid="ignore"):
        # Scale each element to at most 1 so that the sum cannot overflow. fsum then adds without cancellation.
        exponent = np.frexp(np.max(np.abs(stacked), axis=0, where=np.isfinite(stacked), initial=0))[1]
        terms = np.ldexp(stacked, -exponent).reshape(len(sizes), -1) * np.array(sizes)[:, None]
        totals = terms.sum(axis=0)
        # The sum of two terms is already correctly rounded.
        if len(sizes) > 2:
            finite = np.isfinite(terms).all(axis=0)
            totals[finite] = list(map(math.fsum, terms.T[finite].tolist()))
        return np.asarray(np.ldexp(totals.reshape(stacked.shape[1:]) / sum(sizes), exponent))
