"""The loss-scale rules, in the order of `spec/loss-scale.md`."""

from stepspec.adapters import LossScaleSubject
from stepspec.conformance.areas.loss_scale import checks, edges, strategies
from stepspec.conformance.areas.loss_scale.case import ScalerCase
from stepspec.conformance.areas.loss_scale.coverage import covers
from stepspec.conformance.core.rule import ALL_DROP_INS, Rule, needs
from stepspec.reference.formats import DType

_ScaleRule = Rule[LossScaleSubject, ScalerCase]
# How the scale moves does not depend on the dtype of the gradients.
_ONE_DTYPE: tuple[DType, ...] = ("float32",)
_OPTIONS = ("hysteresis", "floor", "ceiling")


def _lacks_updates(subject: LossScaleSubject) -> str | None:
    return "it only tracks the scale" if subject.tracks_only else None


RULES = (
    _ScaleRule(
        "SCALE-UPDATE",
        checks.update,
        edges.update,
        strategies.ordinary,
        covers(allowed=_OPTIONS),
        _lacks_updates,
        ranks="any",
        large_cases=edges.large_update,
    ),
    _ScaleRule(
        "SCALE-SKIP",
        checks.skip,
        edges.skip,
        strategies.skip,
        covers(allowed=_OPTIONS),
        _lacks_updates,
        large_cases=edges.large_skip,
    ),
    _ScaleRule(
        "SCALE-BACKOFF",
        checks.backoff,
        edges.backoff,
        strategies.ordinary,
        covers(),
        effort=0.5,
        large_cases=edges.long_run,
    ),
    _ScaleRule(
        "SCALE-GROWTH",
        checks.growth,
        edges.growth,
        strategies.ordinary,
        covers(),
        dtypes=("bfloat16", "float32"),
        large_cases=edges.large_growth,
    ),
    _ScaleRule(
        "SCALE-GROWTH-TIMING",
        checks.growth_timing,
        edges.growth,
        strategies.ordinary,
        covers(),
        dtypes=_ONE_DTYPE,
        effort=0.3,
    ),
    _ScaleRule(
        "SCALE-HYSTERESIS",
        checks.every_scale,
        edges.hysteresis,
        strategies.hysteresis,
        covers("hysteresis"),
        lacks=needs("hysteresis", "hysteresis"),
        dtypes=_ONE_DTYPE,
        no_drop_in=ALL_DROP_INS,
    ),
    _ScaleRule(
        "SCALE-FLOOR",
        checks.floor,
        edges.floor,
        strategies.long_streak,
        covers(allowed=("hysteresis", "range")),
        dtypes=_ONE_DTYPE,
        effort=0.1,
    ),
    _ScaleRule(
        "SCALE-CONFIGURED-FLOOR",
        checks.every_scale,
        edges.configured_floor,
        strategies.configured_floor,
        covers("floor", allowed=_OPTIONS),
        lacks=needs("floor", "floor to configure"),
        dtypes=_ONE_DTYPE,
        effort=0.5,
    ),
    _ScaleRule(
        "SCALE-HALF-FLOOR",
        checks.half_floor,
        edges.half_floor,
        strategies.half_floor,
        covers(allowed=("hysteresis", "range")),
        _lacks_updates,
        dtypes=("float16",),
        effort=0.1,
    ),
    _ScaleRule(
        "SCALE-RECOVERY",
        checks.recovery,
        edges.recovery,
        strategies.long_streak,
        covers(allowed=("hysteresis", "floor", "range")),
        _lacks_updates,
        effort=0.15,
        quick_dtypes=("float16", "float32"),
    ),
    _ScaleRule(
        "SCALE-CEILING",
        checks.ceiling,
        edges.ceiling,
        strategies.ceiling,
        covers(allowed=("hysteresis", "range")),
        dtypes=_ONE_DTYPE,
        effort=0.2,
        ranks="any",
    ),
    _ScaleRule(
        "SCALE-CONFIGURED-CEILING",
        checks.every_scale,
        edges.configured_ceiling,
        strategies.configured_ceiling,
        covers("ceiling", allowed=_OPTIONS),
        lacks=needs("ceiling", "ceiling to configure"),
        dtypes=_ONE_DTYPE,
        effort=0.5,
    ),
    _ScaleRule(
        "SCALE-RESUME",
        checks.resume,
        edges.resume,
        strategies.resume,
        covers("resume", allowed=_OPTIONS),
        dtypes=_ONE_DTYPE,
        effort=0.5,
        large_cases=edges.large_resume,
    ),
    _ScaleRule(
        "SCALE-OVERFLOW-FRACTION",
        checks.every_scale,
        edges.overflow_fraction,
        strategies.overflow_fraction,
        covers("overflow-fraction", allowed=_OPTIONS),
        lacks=needs("overflow_fraction", "tolerated fraction of overflows"),
        dtypes=_ONE_DTYPE,
        no_drop_in=ALL_DROP_INS,
    ),
    _ScaleRule(
        "SCALE-ABORT",
        checks.abort,
        edges.abort,
        strategies.abort,
        covers("abort", allowed=(*_OPTIONS, "range")),
        lacks=needs("abort_scale", "abort scale to configure"),
        dtypes=_ONE_DTYPE,
        effort=0.3,
        no_drop_in=ALL_DROP_INS,
    ),
    _ScaleRule(
        "SCALE-ANY-RANK",
        checks.any_rank,
        edges.any_rank,
        strategies.any_rank,
        covers("sharded"),
        _lacks_updates,
        ranks="several",
    ),
)
