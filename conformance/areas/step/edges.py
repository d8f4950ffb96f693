"""The named edge cases of each step rule. The first of each is the one that `quick` keeps in slow modes."""

import math
from dataclasses import replace

from stepspec.adapters import StepConfig
from stepspec.conformance.areas.training import large_cases
from stepspec.conformance.areas.training.case import OVERFLOW, USUAL_SCALE, Micro, TrainCase, TrainSetting, history
from stepspec.conformance.core.large_cases import SizeLimits

Edges = dict[str, TrainCase]

SCALED = StepConfig(loss_scale=USUAL_SCALE)
GROWING = replace(SCALED, growth_interval=2)
ACCUMULATING, CLIPPED, SCHEDULED = (
    replace(SCALED, accumulate=2),
    replace(SCALED, clip_norm=1.0),
    replace(SCALED, rate_factor=0.5),
)
MOMENTUM, ADAMW = replace(SCALED, optimizer="momentum"), replace(SCALED, optimizer="adamw", rate=0.25)
SHARED = StepConfig(loss_scale=USUAL_SCALE, optimizers=2)
FROZEN = replace(ADAMW, rate=0.0)
EVERYTHING = replace(ADAMW, accumulate=2, rate_factor=0.5, clip_norm=1.0)
_ALL_AT_ONCE = replace(SCALED, rate=0.25, rate_factor=0.5, clip_norm=2.5, average=0.5)
COMBINED = {
    "every setting": _ALL_AT_ONCE,
    "every setting with AdamW": replace(_ALL_AT_ONCE, optimizer="adamw"),
    "two optimizers with momentum": replace(SHARED, optimizer="momentum"),
}

_CLEAN = history(1, 3, 0.5, 4, 2, 0.25)
_SKIPS = history(1, OVERFLOW, 3, Micro(poison=math.nan, position=2), OVERFLOW, 0.5, 2, 1)


def update(setting: TrainSetting) -> Edges:
    return {
        "through growth": TrainCase(GROWING, _CLEAN),
        "accumulating": TrainCase(replace(GROWING, accumulate=2), _CLEAN),
        "momentum": TrainCase(MOMENTUM, _CLEAN),
        "AdamW": TrainCase(ADAMW, _CLEAN, start=1.0),
        "the other sign": TrainCase(GROWING, history(-1, -3, -0.5)),
        "growth within a window": TrainCase(replace(GROWING, accumulate=3), (*_CLEAN, *_CLEAN[:3])),
        "a scale below one": TrainCase(replace(SCALED, loss_scale=0.25), _CLEAN[:2]),
        "a gradient of zeros": TrainCase(MOMENTUM, history(1, 0, 2)),
    }


def large_update(setting: TrainSetting, limits: SizeLimits) -> Edges:
    return large_cases.models(limits, SCALED, _CLEAN[:2]) | large_cases.long_run(limits.steps, SCALED, _CLEAN)


def clip_unscaled(setting: TrainSetting) -> Edges:
    return {
        "above and below": TrainCase(CLIPPED, _CLEAN),
        "accumulating": TrainCase(replace(CLIPPED, accumulate=2), _CLEAN),
        "through growth": TrainCase(replace(CLIPPED, growth_interval=2), history(4, 3, 1, 1, 1, 2)),
        "another threshold and rate": TrainCase(replace(SCALED, clip_norm=2.5, rate=0.5), _CLEAN),
        "before the momentum": TrainCase(replace(CLIPPED, optimizer="momentum"), _CLEAN),
        "a scaled norm beyond float16": TrainCase(replace(CLIPPED, loss_scale=4096.0), history(14)),
    }


def large_clip_unscaled(setting: TrainSetting, limits: SizeLimits) -> Edges:
    # CLIP-HALF-RANGE covers the half-precision norm of a large model.
    models = large_cases.models(limits, CLIPPED, _CLEAN[:2]) if setting.dtype == "float32" else {}
    return models | large_cases.long_run(limits.steps, CLIPPED, _CLEAN)


def no_trace(setting: TrainSetting) -> Edges:
    # The streak takes the scale no lower than 2, since a scaler may give up at 1.
    streak = Micro(poison=-math.inf, position=1, copies=5 if setting.dtype == "float16" else 9)
    return {
        "first, with momentum": TrainCase(MOMENTUM, history(OVERFLOW, 1, 3)),
        "first, with AdamW": TrainCase(ADAMW, history(OVERFLOW, 1, 3), start=1.0),
        "later, with momentum": TrainCase(MOMENTUM, _SKIPS),
        "later, with AdamW": TrainCase(ADAMW, _SKIPS, start=1.0),
        "under clipping": TrainCase(CLIPPED, _SKIPS),
        "a streak of negative infinities": TrainCase(MOMENTUM, history(1, streak, 3)),
    }


def large_no_trace(setting: TrainSetting, limits: SizeLimits) -> Edges:
    ending = history(Micro(poison=math.nan, position=-1), replace(OVERFLOW, position=-3), 1)
    streak = TrainCase(replace(SCALED, loss_scale=2.0**22), history(1, replace(OVERFLOW, copies=21), 3))
    edges = large_cases.models(limits, SCALED, ending) | (
        {"a long streak": streak} if setting.dtype == "float32" else {}
    )
    # The tolerance between two runs grows with each update, so this run is kept short.
    return edges | large_cases.long_run(140, SCALED, _SKIPS)


def overflow_in_window(setting: TrainSetting) -> Edges:
    return {
        "first in its window": TrainCase(ACCUMULATING, history(OVERFLOW, 1, 3, 0.5, 2, 1)),
        "last in its window": TrainCase(ACCUMULATING, history(1, OVERFLOW, 3, 0.5, 2, 1)),
        "in the middle of a later window": TrainCase(
            replace(SCALED, accumulate=3), history(1, 3, 0.5, 2, Micro(poison=math.nan, position=2), 1, 4, 1, 2)
        ),
    }


def large_overflow_in_window(setting: TrainSetting, limits: SizeLimits) -> Edges:
    return large_cases.long_run(limits.steps, ACCUMULATING, _SKIPS)


def skips(setting: TrainSetting) -> Edges:
    return {
        "three skips": TrainCase(SCALED, _SKIPS),
        "accumulating": TrainCase(ACCUMULATING, _SKIPS),
        "an update that moves nothing": TrainCase(SCALED, history(1, 0, OVERFLOW, 0, 2)),
        "a short last window": TrainCase(ACCUMULATING, history(OVERFLOW, 1, 3, 0.5, 2)),
    }


def counter(setting: TrainSetting) -> Edges:
    if setting.dtype != "bfloat16" or setting.profile.quick:
        return skips(setting)
    return skips(setting) | {"more steps than bfloat16 counts": TrainCase(SCALED, (Micro(0.25, copies=260), OVERFLOW))}


def large_skips(setting: TrainSetting, limits: SizeLimits) -> Edges:
    return large_cases.long_run(limits.steps, SCALED, _SKIPS)


def schedule(setting: TrainSetting) -> Edges:
    return {
        "three skips": TrainCase(SCHEDULED, _SKIPS),
        "accumulating": TrainCase(replace(SCHEDULED, accumulate=2), history(1, 3, 2, OVERFLOW, 0.5, 2, 1, 4)),
    }


def large_schedule(setting: TrainSetting, limits: SizeLimits) -> Edges:
    return large_cases.long_run(limits.steps, replace(SCALED, rate_factor=large_cases.SLOW_DECAY), _SKIPS)


def shared_scaler(setting: TrainSetting) -> Edges:
    edges = {
        name: TrainCase(SHARED, history(1, replace(OVERFLOW, position=position), 3))
        for name, position in {"the first overflows": 0, "the second overflows": 2, "both overflow": None}.items()
    }
    due = TrainCase(replace(SHARED, growth_interval=2), history(1, replace(OVERFLOW, position=2)))
    return edges | {"the second overflows when growth is due": due}


def zero_rate(setting: TrainSetting) -> Edges:
    return {
        "AdamW": TrainCase(FROZEN, _CLEAN, start=1.5),
        "momentum": TrainCase(replace(MOMENTUM, rate=0.0), _CLEAN, start=1.5),
        "weights of zero": TrainCase(replace(MOMENTUM, rate=0.0), _CLEAN),
    }


def resume(setting: TrainSetting) -> Edges:
    return {
        "between windows": TrainCase(
            EVERYTHING, history(1, 3, OVERFLOW, OVERFLOW, Micro(0.5, resume=True), 0.25, 2, 1), start=1.0
        ),
        "within a window": TrainCase(EVERYTHING, history(1, 3, 0.25, Micro(0.5, resume=True), 2, 1), start=1.0),
        "after an overflow in its window": TrainCase(EVERYTHING, history(OVERFLOW, Micro(resume=True), 3, 1, 2, 1)),
    }


def large_resume(setting: TrainSetting, limits: SizeLimits) -> Edges:
    config = replace(MOMENTUM, rate_factor=large_cases.SLOW_DECAY)
    return large_cases.long_run(270, config, history(Micro(0.5, resume=True), 2, 1))


def absent_batch(setting: TrainSetting) -> Edges:
    absent = Micro(absent=True)
    return {
        "last in its window": TrainCase(ACCUMULATING, history(3, absent, 1, 2)),
        "first in its window": TrainCase(ACCUMULATING, history(absent, 3, 1, 2)),
        "two in one window": TrainCase(replace(SCALED, accumulate=3), history(absent, absent, 3, 1, 2, 0.5)),
        "between two updates": TrainCase(SCALED, history(1, absent, 2)),
    }


def small_updates(setting: TrainSetting, count: int = 24, resume_at: int | None = None) -> TrainCase:
    """A case whose updates are each a quarter of what it takes to move a half-precision weight."""
    config = replace(SCALED, rate=setting.format.unit_roundoff / 4)
    if resume_at is None:
        return TrainCase(config, (Micro(copies=count),), start=1.25)
    return TrainCase(config, (Micro(copies=resume_at), Micro(resume=True), Micro(copies=count)), start=1.25)


def masters(setting: TrainSetting) -> Edges:
    edges = {"small updates": small_updates(setting), "saved between them": small_updates(setting, 8, resume_at=3)}
    edges["skips between them"] = replace(small_updates(setting), history=(Micro(copies=3), OVERFLOW) * 4)
    if not setting.profile.quick:
        long = small_updates(setting, 800)
        edges["hundreds of tiny updates"] = replace(long, config=replace(long.config, rate=long.config.rate / 40))
    return edges
