"""The loss-scale rules, in the order of `spec/loss-scale.md`."""

from stepspec.adapters import LossScaleSubject
from stepspec.conformance.areas.loss_scale import checks, coverage, edges, strategies
from stepspec.conformance.areas.loss_scale.case import ScalerCase, describe
from stepspec.conformance.areas.loss_scale.plot import plot
from stepspec.conformance.core.rule import Area, Rule, needs
from stepspec.reference.formats import DType

_ScaleRule = Rule[LossScaleSubject, ScalerCase]
# How the scale moves does not depend on the dtype of the gradients.
_ONE_DTYPE: tuple[DType, ...] = ("float32",)


def _lacks_updates(subject: LossScaleSubject) -> str | None:
    return "it only tracks the scale" if subject.tracks_only else None


_RULES = (
    _ScaleRule(
        "SCALE-UPDATE",
        checks.update,
        edges.update,
        strategies.ordinary,
        coverage.stays_in_range,
        _lacks_updates,
        ranks="any",
        far_edges=edges.far_update,
    ),
    _ScaleRule(
        "SCALE-SKIP",
        checks.skip,
        edges.skip,
        strategies.skip,
        coverage.stays_in_range,
        _lacks_updates,
        far_edges=edges.far_skip,
    ),
    _ScaleRule(
        "SCALE-BACKOFF",
        checks.backoff,
        edges.backoff,
        strategies.ordinary,
        coverage.ordinary,
        effort=0.5,
        far_edges=edges.long_run,
    ),
    _ScaleRule(
        "SCALE-GROWTH",
        checks.growth,
        edges.growth,
        strategies.ordinary,
        coverage.ordinary,
        dtypes=("bfloat16", "float32"),
        far_edges=edges.far_growth,
    ),
    _ScaleRule(
        "SCALE-GROWTH-TIMING",
        checks.growth_timing,
        edges.growth,
        strategies.ordinary,
        coverage.ordinary,
        dtypes=_ONE_DTYPE,
        effort=0.3,
    ),
    _ScaleRule(
        "SCALE-HYSTERESIS",
        checks.every_scale,
        edges.hysteresis,
        strategies.hysteresis,
        coverage.hysteresis,
        lacks=needs("hysteresis", "hysteresis"),
        dtypes=_ONE_DTYPE,
    ),
    _ScaleRule(
        "SCALE-FLOOR",
        checks.floor,
        edges.floor,
        strategies.long_streak,
        coverage.default_bounds,
        dtypes=_ONE_DTYPE,
        effort=0.1,
    ),
    _ScaleRule(
        "SCALE-CONFIGURED-FLOOR",
        checks.every_scale,
        edges.configured_floor,
        strategies.configured_floor,
        coverage.configured_floor,
        lacks=needs("floor", "floor to configure"),
        dtypes=_ONE_DTYPE,
        effort=0.5,
    ),
    _ScaleRule(
        "SCALE-HALF-FLOOR",
        checks.half_floor,
        edges.half_floor,
        strategies.half_floor,
        coverage.default_bounds,
        _lacks_updates,
        dtypes=("float16",),
        effort=0.1,
    ),
    _ScaleRule(
        "SCALE-RECOVERY",
        checks.recovery,
        edges.recovery,
        strategies.long_streak,
        coverage.any_floor,
        _lacks_updates,
        effort=0.15,
        telling=("float16", "float32"),
    ),
    _ScaleRule(
        "SCALE-CEILING",
        checks.ceiling,
        edges.ceiling,
        strategies.ceiling,
        coverage.default_bounds,
        dtypes=_ONE_DTYPE,
        effort=0.2,
        ranks="any",
    ),
    _ScaleRule(
        "SCALE-CONFIGURED-CEILING",
        checks.every_scale,
        edges.configured_ceiling,
        strategies.configured_ceiling,
        coverage.configured_ceiling,
        lacks=needs("ceiling", "ceiling to configure"),
        dtypes=_ONE_DTYPE,
        effort=0.5,
    ),
    _ScaleRule(
        "SCALE-RESUME",
        checks.resume,
        edges.resume,
        strategies.resume,
        coverage.resume,
        dtypes=_ONE_DTYPE,
        effort=0.5,
        far_edges=edges.far_resume,
    ),
    _ScaleRule(
        "SCALE-OVERFLOW-FRACTION",
        checks.every_scale,
        edges.overflow_fraction,
        strategies.overflow_fraction,
        coverage.overflow_fraction,
        lacks=needs("overflow_fraction", "tolerated fraction of overflows"),
        dtypes=_ONE_DTYPE,
    ),
    _ScaleRule(
        "SCALE-ABORT",
        checks.abort,
        edges.abort,
        strategies.abort,
        coverage.abort,
        lacks=needs("abort_scale", "abort scale to configure"),
        dtypes=_ONE_DTYPE,
        effort=0.3,
    ),
    _ScaleRule(
        "SCALE-ANY-RANK",
        checks.any_rank,
        edges.any_rank,
        strategies.any_rank,
        coverage.any_rank,
        _lacks_updates,
        ranks="several",
    ),
)

LOSS_SCALE = Area("loss-scale", ScalerCase, _RULES, describe, lambda subject: subject.build, checks.FACTS, plot=plot)
