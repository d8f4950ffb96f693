"""A clipper that computes in float64 after scaling by the largest element."""

import math
from functools import partial

import numpy as np

from stepspec.adapters import Clipped, ClippingSubject, ClipVariant, Domain, Sparse


def norm(values, order, axis=None):
    """Return the norm as two factors, the largest magnitude and the norm relative to it, to avoid overflow."""
    along = {"axis": axis, "keepdims": axis is not None}
    peak = np.max(np.abs(values), initial=0.0, **along)
    if order == math.inf:
        return peak, 1.0
    terms = (np.abs(values) / np.where(peak == 0, 1, peak)) ** order
    return peak, np.sum(terms, **along) ** (1 / order)


def densify(grad):
    if not isinstance(grad, Sparse):
        return grad.astype(np.float64)
    dense = np.zeros(grad.shape)
    np.add.at(dense, grad.indices, grad.values.astype(np.float64))
    return dense


def shrink(values, limit, peak, relative):
    clipped = values / peak * (limit / relative)
    within = (peak == 0) | (peak <= limit / relative)
    return np.where(np.isfinite(peak), np.where(within, values, clipped), np.nan)


def adaptive(leaf, weight, config):
    axes = tuple(range(leaf.ndim > 1, leaf.ndim))
    weight_norm = np.sqrt(np.sum(weight.astype(np.float64) ** 2, axis=axes, keepdims=True))
    return shrink(leaf, config.threshold * np.maximum(weight_norm, config.weight_floor), *norm(leaf, 2, axes))


@np.errstate(all="ignore")
def clip(kind, config, grads, weights, mode):
    limit, order = config.threshold, config.order
    if limit < 0:
        raise ValueError("negative threshold")
    weights = list(weights)
    present = [grad for grad in grads if grad is not None]
    dtypes = [(grad.values if isinstance(grad, Sparse) else grad).dtype for grad in present]
    leaves = [densify(grad) for grad in present]
    total = norm(np.concatenate([[], *(leaf.ravel() for leaf in leaves)]), order)
    if kind == "global-norm":
        results = [shrink(leaf, limit, *total) for leaf in leaves]
    elif kind == "tensor-norm":
        results = [shrink(leaf, limit, *norm(leaf, order)) for leaf in leaves]
    elif kind == "tensor-rms":
        results = [shrink(leaf, limit * math.sqrt(max(leaf.size, 1)), *norm(leaf, 2)) for leaf in leaves]
    elif kind == "value":
        results = [np.clip(leaf, -limit, limit) for leaf in leaves]
    else:
        own = [weight for grad, weight in zip(grads, weights, strict=True) if grad is not None]
        results = [adaptive(leaf, weight, config) for leaf, weight in zip(leaves, own, strict=True)]
    rounded = (np.asarray(result).astype(dtype) for result, dtype in zip(results, dtypes, strict=True))
    size = total[0] * total[1]
    return Clipped([None if grad is None else next(rounded) for grad in grads], size if kind == "global-norm" else None)


def subject(kind="global-norm"):
    takes = {"global-norm": ("order",), "tensor-norm": ("order",), "adaptive": ("weight_floor",)}.get(kind, ())
    return ClippingSubject(
        f"miniature.{kind}",
        partial(clip, kind),
        kind,
        ClipVariant(unit_axis="first"),
        returns_norm=kind == "global-norm",
        sparse=True,
        takes_iterator=True,
        domain=Domain(takes=("threshold", *takes)),
    )


CORRECT = [subject(kind) for kind in ("global-norm", "tensor-norm", "tensor-rms", "value", "adaptive")]
