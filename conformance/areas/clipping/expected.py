"""What the reference says of a clipping case: the inputs, the exact outputs, and the scope of each norm."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stepspec.adapters import Sparse
from stepspec.conformance.areas.clipping.case import ClipCase, ClipSetting, Leaf, gradient, weight
from stepspec.conformance.core.mismatch import Facts
from stepspec.reference import clipping as reference
from stepspec.reference.formats import Array, Format, format_of
from stepspec.reference.wide import wide_norm

FACTS = (
    "threshold", "order", "leaves", "empty_leaves", "repeats", "elements", "norm", "limit", "factor", "largest",
    "smallest", "largest_times_threshold", "smallest_times_threshold", "expected", "largest_weight",
)  # fmt: skip


@dataclass(frozen=True)
class Scope:
    """The norm that decides whether an element is clipped, its limit, and the number of elements that it sums.

    The arrays broadcast against their leaf.
    """

    norm: Array
    limit: Array
    elements: int


class Expected:
    """The reference's results for a case. Each list has one item for each `Leaf`, whatever its number of copies."""

    def __init__(self, setting: ClipSetting, case: ClipCase):
        self.setting, self.case, self.config = setting, case, case.config
        self.kind = setting.subject.kind
        self.grads = [gradient(leaf, setting.dtype) for leaf in case.leaves]
        self.dense = [np.zeros(0) if grad is None else reference.dense(grad) for grad in self.grads]
        self.formats: list[Format] = [format_of(leaf.dtype or setting.dtype) for leaf in case.leaves]

    @cached_property
    def weights(self) -> list[Array]:
        return [weight(leaf, self.setting) for leaf in self.case.leaves]

    @cached_property
    def global_norm(self) -> float:
        return reference.global_norm(self._with_copies, self.config.order)

    @cached_property
    def clipped(self) -> list[Array]:
        """The real-number results, in float64."""
        threshold, variant = self.config.threshold, self.setting.subject.variant
        if threshold == 0 and variant.zero_threshold == "off":
            return self.dense
        if self.kind == "global-norm":
            every = reference.clip_by_global_norm(self._with_copies, threshold, self.config.order, variant.eps)
            results = [every[last - 1] for last in np.cumsum([leaf.copies for leaf in self.case.leaves], dtype=int)]
        elif self.kind == "tensor-norm":
            results = reference.clip_by_tensor_norm(self.dense, threshold, self.config.order, variant.eps)
        elif self.kind == "tensor-rms":
            results = reference.clip_by_tensor_rms(self.dense, threshold, variant.eps)
        elif self.kind == "value":
            results = reference.clip_by_value(self.dense, threshold)
        else:
            present = [None if grad is None else values for grad, values in zip(self.grads, self.dense, strict=True)]
            floor = self.config.weight_floor
            results = reference.clip_adaptive(
                present, self.weights, threshold, floor, variant.unit_axis, variant.norm_floor
            )
        return [np.zeros(0) if result is None else result for result in results]

    @cached_property
    def scopes(self) -> list[Scope]:
        return [self._scope(index) for index in range(len(self.dense))]

    def facts(self, index: int | None = None, element: tuple[int, ...] | None = None) -> Facts:
        """The facts of the whole case or, given `index` and `element`, of that element of that `Leaf`."""
        leaves = self.case.each_leaf()
        facts: dict[str, float] = {
            "threshold": self.config.threshold,
            "order": self.config.order,
            "leaves": sum(not leaf.absent for leaf in leaves),
            "empty_leaves": sum(not leaf.absent and 0 in leaf.dense_shape for leaf in leaves),
            "repeats": max(map(repeats, leaves), default=0),
        }
        in_scope = self.dense if index is None or self.kind == "global-norm" else [self.dense[index]]
        smallest, largest = magnitude_range(in_scope)
        facts |= {"smallest": smallest, "largest": largest}
        facts |= {f"{name}_times_threshold": facts[name] * self.config.threshold for name in ("smallest", "largest")}
        if index is None or element is None:
            return facts | {"norm": self.global_norm, "elements": sum(values.size for values in self._with_copies)}
        scope, shape = self.scopes[index], self.dense[index].shape
        norm, limit = (float(np.broadcast_to(values, shape)[element]) for values in (scope.norm, scope.limit))
        facts |= {
            "norm": norm,
            "limit": limit,
            "elements": scope.elements,
            "factor": limit / norm if norm else math.inf,
        }
        if self.kind == "adaptive":
            facts["largest_weight"] = magnitude_range([self.weights[index].astype(np.float64)])[1]
        return facts | ({"expected": abs(float(self.clipped[index][element]))} if self.config.threshold >= 0 else {})

    @cached_property
    def _with_copies(self) -> list[Array]:
        return [values for leaf, values in zip(self.case.leaves, self.dense, strict=True) for _ in range(leaf.copies)]

    def _scope(self, index: int) -> Scope:
        values, limit = self.dense[index], np.array(self.config.threshold)
        if self.kind == "global-norm":
            return Scope(np.array(self.global_norm), limit, sum(each.size for each in self._with_copies))
        if self.kind == "value" or self.grads[index] is None:
            return Scope(np.abs(values), limit, 1)
        if self.kind == "adaptive":
            axes = reference.unit_axes(values.shape, self.setting.subject.variant.unit_axis)
            weight_norm = wide_norm(reference.dense(self.weights[index]), axes=axes).times(1.0)
            limit = limit * np.maximum(weight_norm, self.config.weight_floor)
            return Scope(wide_norm(values, axes=axes).times(1.0), limit, math.prod(values.shape[axis] for axis in axes))
        # A limit on the root mean square is a limit on the norm, times the square root of the size.
        limit = limit * math.sqrt(max(values.size, 1)) if self.kind == "tensor-rms" else limit
        return Scope(np.array(reference.global_norm([values], self.config.order)), limit, values.size)


_latest: list[Expected] = []


def expected_of(setting: ClipSetting, case: ClipCase) -> Expected:
    """Return the `Expected` for a case. The last one is cached, since a case is checked right after it is admitted."""
    for kept in _latest[:]:
        if kept.setting is setting and kept.case is case:
            return kept
    _latest[:] = [made := Expected(setting, case)]
    return made


def repeats(leaf: Leaf) -> int:
    """The number of slices in a sparse leaf whose row repeats that of an earlier slice."""
    return 0 if leaf.rows is None else len(leaf.rows) - len(set(leaf.rows))


def magnitude_range(arrays: list[Array]) -> tuple[float, float]:
    """The smallest and largest magnitude that is finite and not zero; (inf, 0) if there is none."""
    magnitudes = np.abs(np.concatenate([np.zeros(0), *arrays], axis=None))
    counted = magnitudes[(magnitudes > 0) & (magnitudes < math.inf)]
    return (float(counted.min()), float(counted.max())) if counted.size else (math.inf, 0.0)


def stored_dtype(value: Array | Sparse) -> str:
    return str((value.values if isinstance(value, Sparse) else value).dtype)
