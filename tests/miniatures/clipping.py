"""A clipper that computes in float64 after scaling by the largest element."""

import math
from functools import partial

import numpy as np

from stepspec.adapters import Clipped, ClippingSubject, ClipVariant, Domain, Sparse


def norm(values, order, fault=None, axis=None):
    peak = np.max(np.abs(values), axis=axis, keepdims=axis is not None, initial=0.0)
    if order == math.inf or fault == "squares in float32":
        return (peak, 1.0) if order == math.inf else (np.sqrt(np.sum(np.float32(values) ** 2)), 1.0)
    terms = (np.abs(values) / np.where(peak == 0, 1, peak)) ** order
    if fault == "running sum" and terms.size:
        return peak, np.cumsum(np.float32(terms))[-1] ** (1 / order)
    return peak, np.sum(terms, axis=axis, keepdims=axis is not None) ** (1 / order)


def densify(grad, fault):
    if not isinstance(grad, Sparse):
        return grad.astype(np.float64)
    dense = np.zeros(grad.shape)
    if fault == "last slice wins":
        dense[grad.indices] = grad.values
    else:
        np.add.at(dense, grad.indices, grad.values.astype(np.float64))
    return dense


def shrink(values, limit, peak, relative, fault):
    if fault == "threshold over itself":
        return values * limit / np.maximum(peak * relative, limit)
    if fault == "always divides":
        return values / (peak * relative) * np.minimum(peak * relative, limit)
    if fault == "zero over zero" and limit == 0:
        return values * (limit / (peak * relative))
    clipped = values / peak * (limit / relative) * (1.0001 if fault == "0.01% high" else 1)
    return np.where(np.isfinite(peak), np.where((peak == 0) | (peak <= limit / relative), values, clipped), np.nan)


def clip(kind, fault, config, grads, weights, mode):
    limit, order = config.threshold, 2.0 if fault == "ignores the order" else config.order
    if limit < 0 and fault != "accepts a negative threshold":
        raise ValueError("negative threshold")
    if fault == "goes through the parameters twice" and len(list(weights)) != len(list(weights)):
        limit = math.inf
    weights = list(weights)
    present = [grad for grad in grads if grad is not None]
    dtypes = [(grad.values if isinstance(grad, Sparse) else grad).dtype for grad in present]
    if fault == "reads the first gradient":
        present[0]
    if fault == "first gradient's dtype":
        dtypes = [dtypes[0]] * len(dtypes)
    if fault == "inf-norm of an empty leaf" and order == math.inf:
        [np.max(grad) for grad in present]
    if fault == "joins leaves along an axis":
        np.concatenate([np.reshape(grad, (len(grad), -1)).ravel() for grad in present if grad.size])
    leaves = [densify(grad, fault) for grad in present]
    if fault == "zeroes what is not finite":
        leaves = [np.nan_to_num(leaf, posinf=0, neginf=0) for leaf in leaves]
    with np.errstate(all="ignore"):
        counted = {"first 256 leaves": leaves[:256], "misses the last leaf": leaves[:-1] or leaves}.get(fault, leaves)
        total = norm(np.concatenate([[], *(leaf.ravel() for leaf in counted)]), order, fault)
        if fault == "squares in float16":
            total = np.sqrt(sum(np.sum(np.float16(leaf) ** 2) for leaf in leaves)), 1.0
        if kind == "global-norm":
            results = [shrink(leaf, limit, *total, fault) for leaf in leaves]
        elif kind == "value":
            results = [np.clip(leaf, -np.inf if fault == "upper bound only" else -limit, limit) for leaf in leaves]
        elif kind == "adaptive":
            own = [weight for grad, weight in zip(grads, weights, strict=True) if grad is not None]
            results = [adaptive(leaf, weight, config, fault) for leaf, weight in zip(leaves, own, strict=True)]
        else:
            root = [math.sqrt(max(leaf.size, 1)) if kind == "tensor-rms" else 1 for leaf in leaves]
            results = [shrink(leaf, limit * n, *norm(leaf, order), fault) for leaf, n in zip(leaves, root, strict=True)]
        size = min(total[0] * total[1], limit) if fault == "returns the clipped norm" else total[0] * total[1]
        if fault == "returns a float16 root of a float16 square":
            size = np.sqrt(np.float16(size**2))
        rounded = (
            np.asarray(r).astype(np.float32 if fault == "promotes" else t) for r, t in zip(results, dtypes, strict=True)
        )
        absent = (np.zeros_like(weight) if fault == "fills absent gradients" else None for weight in weights)
        clipped = [missing if grad is None else next(rounded) for grad, missing in zip(grads, absent, strict=True)]
    return Clipped(clipped, size if kind == "global-norm" else None)


def adaptive(leaf, weight, config, fault):
    axes = tuple(range(leaf.ndim))
    if leaf.ndim > 1:
        axes = axes[:-1] if fault == "units on the wrong axis" else axes[1:]
    weight_norm = np.sqrt(np.sum(weight.astype(np.float64) ** 2, axis=axes, keepdims=True))
    limit = config.threshold * np.maximum(weight_norm, 0 if fault == "no weight floor" else config.weight_floor)
    return shrink(leaf, limit, *norm(leaf, 2, axis=axes), None)


def subject(fault=None, kind="global-norm"):
    takes = {"global-norm": ("order",), "tensor-norm": ("order",), "adaptive": ("weight_floor",)}.get(kind, ())
    return ClippingSubject(
        f"miniature.{kind}",
        partial(clip, kind, fault),
        kind,
        ClipVariant(unit_axis="first"),
        returns_norm=kind == "global-norm",
        sparse=True,
        takes_iterator=True,
        domain=Domain(takes=("threshold", *takes)),
    )


CORRECT = [subject(kind=kind) for kind in ("global-norm", "tensor-norm", "tensor-rms", "value", "adaptive")]

FAULTS = [
    ("CLIP-RESULT", "float32", "0.01% high", {}),
    ("CLIP-RESULT", "float32", "misses the last leaf", {}),
    ("CLIP-RESULT", "bfloat16", "upper bound only", {"kind": "value"}),
    ("CLIP-RESULT", "float32", "units on the wrong axis", {"kind": "adaptive"}),
    ("CLIP-RESULT", "float32", "no weight floor", {"kind": "adaptive"}),
    ("CLIP-RETURNED-NORM", "float32", "returns the clipped norm", {}),
    ("CLIP-KEEPS-DTYPE", "bfloat16", "promotes", {}),
    ("CLIP-NORM-ORDER", "float32", "ignores the order", {}),
    ("CLIP-ZERO-GRADIENT", "float32", "always divides", {}),
    ("CLIP-ZERO-THRESHOLD", "float32", "zero over zero", {}),
    ("CLIP-INFINITE-THRESHOLD", "float32", "threshold over itself", {}),
    ("CLIP-NEGATIVE-THRESHOLD", "float32", "accepts a negative threshold", {}),
    ("CLIP-NONFINITE", "float32", "zeroes what is not finite", {}),
    ("CLIP-HALF-RANGE", "float16", "squares in float16", {}),
    ("CLIP-HALF-RANGE", "float16", "returns a float16 root of a float16 square", {}),
    ("CLIP-FULL-RANGE", "float32", "squares in float32", {}),
    ("CLIP-MANY-LEAVES", "float32", "first 256 leaves", {}),
    ("CLIP-HUGE-LEAF", "float32", "running sum", {}),
    ("CLIP-MIXED-DTYPES", "float16", "first gradient's dtype", {}),
    ("CLIP-SPARSE", "float32", "last slice wins", {}),
    ("CLIP-ABSENT-LEAF", "float32", "fills absent gradients", {}),
    ("CLIP-NO-GRADIENT", "float32", "reads the first gradient", {}),
    ("CLIP-EMPTY-LEAF", "float32", "inf-norm of an empty leaf", {}),
    ("CLIP-SCALAR-LEAF", "float32", "joins leaves along an axis", {}),
    ("CLIP-ITERATOR", "float32", "goes through the parameters twice", {}),
]
