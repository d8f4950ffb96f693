"""The clipping rules, in the order of `spec/clipping.md`."""

import math

from stepspec.adapters import ClippingSubject
from stepspec.conformance.areas.clipping import checks, edges, sharded, strategies
from stepspec.conformance.areas.clipping.case import ClipCase, describe, fit
from stepspec.conformance.areas.clipping.coverage import covers
from stepspec.conformance.areas.clipping.expected import FACTS
from stepspec.conformance.core.rule import Area, Rule, needs
from stepspec.reference.formats import DType

_ClipRule = Rule[ClippingSubject, ClipCase]
_ORDINARY = covers()
# These rules are about structure, which does not depend on the dtype.
_ONE_DTYPE: tuple[DType, ...] = ("float32",)


def _lacks_none(subject: ClippingSubject) -> str | None:
    return None if subject.takes_none else "it takes no absent gradients"


_RULES = (
    _ClipRule(
        "CLIP-RESULT",
        checks.gradients,
        edges.ordinary,
        strategies.ordinary,
        _ORDINARY,
        telling=("bfloat16", "float32"),
        ranks="any",
        far_edges=edges.far,
    ),
    _ClipRule(
        "CLIP-RETURNED-NORM",
        checks.reported_norm,
        edges.ordinary,
        strategies.ordinary,
        _ORDINARY,
        lacks=lambda subject: None if subject.returns_norm else "it returns no norm",
        effort=0.5,
        far_edges=edges.far,
    ),
    _ClipRule(
        "CLIP-KEEPS-DTYPE",
        checks.dtypes,
        edges.ordinary,
        strategies.ordinary,
        _ORDINARY,
        effort=0.1,
        telling=("bfloat16",),
    ),
    _ClipRule(
        "CLIP-NORM-ORDER",
        checks.gradients_and_norm,
        edges.norm_order,
        strategies.norm_order,
        covers("order"),
        lacks=needs("order", "choice of norm"),
        far_edges=edges.far_norm_order,
    ),
    _ClipRule(
        "CLIP-ZERO-GRADIENT",
        checks.gradients_and_norm,
        edges.zero_gradient,
        strategies.zero_gradient,
        covers("zero-gradient", allowed=("order",)),
        effort=0.2,
    ),
    _ClipRule(
        "CLIP-ZERO-THRESHOLD",
        checks.gradients,
        edges.zero_threshold,
        strategies.at_threshold(0.0),
        covers("zero-threshold", allowed=("zero-gradient",)),
        effort=0.1,
    ),
    _ClipRule(
        "CLIP-INFINITE-THRESHOLD",
        checks.gradients_and_norm,
        edges.infinite_threshold,
        strategies.at_threshold(math.inf),
        covers("infinite-threshold", allowed=("zero-gradient",)),
        effort=0.2,
    ),
    _ClipRule(
        "CLIP-NEGATIVE-THRESHOLD",
        checks.negative_threshold,
        edges.negative_threshold,
        strategies.at_threshold(-1.0),
        covers("negative-threshold"),
        dtypes=_ONE_DTYPE,
        effort=0.1,
    ),
    _ClipRule(
        "CLIP-NONFINITE",
        checks.nonfinite,
        edges.nonfinite,
        strategies.nonfinite,
        covers("nonfinite", allowed=("order",)),
        far_edges=edges.far_nonfinite,
        effort=0.5,
    ),
    _ClipRule(
        "CLIP-HALF-RANGE",
        checks.gradients_and_norm,
        edges.half_range,
        strategies.half_range,
        covers("range"),
        dtypes=("float16",),
    ),
    _ClipRule(
        "CLIP-FULL-RANGE",
        checks.gradients_and_norm,
        edges.full_range,
        strategies.full_range,
        covers("range"),
        dtypes=("bfloat16", "float32", "float64"),
        effort=0.3,
    ),
    _ClipRule(
        "CLIP-MANY-LEAVES",
        checks.gradients_and_norm,
        edges.many_leaves,
        strategies.many_leaves,
        covers("many-leaves"),
        lacks=lambda subject: None if subject.kind == "global-norm" else "no norm is shared between leaves",
        effort=0.15,
        far_edges=edges.far_many_leaves,
        telling=("bfloat16",),
    ),
    _ClipRule(
        "CLIP-HUGE-LEAF",
        checks.gradients_and_norm,
        edges.huge_leaf,
        strategies.huge_leaf,
        covers("huge-leaf"),
        dtypes=("float16", "bfloat16", "float32"),
        effort=0.02,
    ),
    _ClipRule(
        "CLIP-MIXED-DTYPES",
        checks.gradients_and_dtypes,
        edges.mixed_dtypes,
        strategies.mixed_dtypes,
        covers("mixed-dtypes"),
        lacks=lambda subject: None if subject.mixed_dtypes else "it takes gradients of one dtype",
        dtypes=("float16", "bfloat16"),
        effort=0.3,
    ),
    _ClipRule(
        "CLIP-SPARSE",
        checks.gradients_and_norm,
        edges.sparse,
        strategies.sparse,
        covers("sparse"),
        lacks=lambda subject: None if subject.sparse else "it takes no sparse gradients",
        effort=0.5,
        far_edges=edges.far_sparse,
    ),
    _ClipRule(
        "CLIP-ABSENT-LEAF",
        checks.gradients_and_norm,
        edges.absent_leaf,
        strategies.absent_leaf,
        covers("absent"),
        lacks=_lacks_none,
        dtypes=_ONE_DTYPE,
        effort=0.1,
    ),
    _ClipRule(
        "CLIP-NO-GRADIENT",
        checks.no_gradient,
        edges.no_gradient,
        strategies.no_gradient,
        covers("no-gradient"),
        lacks=_lacks_none,
        dtypes=_ONE_DTYPE,
        effort=0.1,
    ),
    _ClipRule(
        "CLIP-EMPTY-LEAF",
        checks.gradients_and_norm,
        edges.empty_leaf,
        strategies.empty_leaf,
        covers("empty", allowed=("order",)),
        dtypes=_ONE_DTYPE,
        effort=0.1,
    ),
    _ClipRule(
        "CLIP-SCALAR-LEAF",
        checks.gradients_and_norm,
        edges.scalar_leaf,
        strategies.scalar_leaf,
        covers("scalar", allowed=("order",)),
        dtypes=_ONE_DTYPE,
        effort=0.1,
    ),
    _ClipRule(
        "CLIP-ITERATOR",
        checks.gradients_and_norm,
        edges.iterator,
        strategies.iterator,
        covers("iterator"),
        lacks=lambda subject: None if subject.takes_iterator else "it takes no iterator of parameters",
        dtypes=_ONE_DTYPE,
        effort=0.1,
    ),
    _ClipRule(
        "CLIP-SHARDING",
        sharded.gradients_and_norm,
        sharded.ordinary_edges,
        sharded.anywhere(lambda setting: strategies.ordinary(setting) | strategies.norm_order(setting)),
        covers("sharded", allowed=("order", "zero-gradient")),
        ranks="several",
    ),
    _ClipRule(
        "CLIP-SHARDED-RANGE",
        sharded.gradients_and_norm,
        sharded.half_range_edges,
        sharded.anywhere(strategies.half_range),
        covers("sharded", "range"),
        dtypes=("float16",),
        effort=0.5,
        ranks="several",
    ),
    _ClipRule(
        "CLIP-SHARDED-NONFINITE",
        sharded.nonfinite,
        sharded.nonfinite_edges,
        sharded.anywhere(strategies.nonfinite),
        covers("sharded", "nonfinite", allowed=("order",)),
        dtypes=_ONE_DTYPE,
        effort=0.5,
        ranks="several",
    ),
)

CLIPPING = Area("clipping", ClipCase, _RULES, describe, lambda subject: subject.clip, FACTS, fit)
