"""The named edge cases of each accumulation rule. The first of each is the one that `quick` keeps in slow modes."""

import math
from dataclasses import replace

from stepspec.adapters import StepConfig
from stepspec.conformance.areas.training import large_cases
from stepspec.conformance.areas.training.case import OVERFLOW, Micro, TrainCase, TrainSetting, history
from stepspec.conformance.core.large_cases import SizeLimits

Edges = dict[str, TrainCase]

TWO, THREE = StepConfig(accumulate=2), StepConfig(accumulate=3, rate=0.5)
CLIPPED, SCHEDULED, AVERAGED = replace(TWO, clip_norm=1.0), replace(TWO, rate_factor=0.5), replace(TWO, average=0.5)
MOMENTUM, ADAMW = replace(TWO, optimizer="momentum"), replace(TWO, optimizer="adamw", rate=0.25)
_DECAYING = replace(ADAMW, rate_factor=0.5)
_ALL_AT_ONCE = StepConfig(rate=0.25, rate_factor=0.5, clip_norm=2.5, average=0.5)
COMBINED = {"every setting": _ALL_AT_ONCE, "every setting with AdamW": replace(_ALL_AT_ONCE, optimizer="adamw")}

_SIX = history(1, 3, 0.5, 4, 2, 0.25)


def big_batch(setting: TrainSetting) -> Edges:
    return {
        "windows of two": TrainCase(TWO, _SIX),
        "windows of three": TrainCase(THREE, _SIX),
        "the other sign": TrainCase(TWO, history(-1, -3, -0.5, -4)),
    }


def large_big_batch(setting: TrainSetting, limits: SizeLimits) -> Edges:
    window = (Micro(1.0, copies=258), Micro(9.0, copies=2))
    edges = {
        "windows of seven": TrainCase(StepConfig(accumulate=7, rate=0.003), (*_SIX, *_SIX, *history(5, 1))),
        "a window of hundreds": TrainCase(StepConfig(accumulate=260), window * 2),
    }
    return edges | large_cases.models(limits, TWO, _SIX[:4]) | large_cases.long_run(limits.steps, TWO, _SIX)


def mid_window(setting: TrainSetting) -> Edges:
    return {
        "weight decay": TrainCase(ADAMW, _SIX, start=1.0),
        "momentum": TrainCase(MOMENTUM, _SIX),
        **big_batch(setting),
    }


def single(setting: TrainSetting) -> Edges:
    return {"three updates": TrainCase(StepConfig(), history(1, 3, 0.5))}


def sizes(setting: TrainSetting) -> Edges:
    changing = tuple(map(Micro, (4.0, 0.5, 1.0, 2.0, 1.0, 3.0), (2, 300, 7, 5, 1, 3)))
    return {
        "one example and three": TrainCase(TWO, (Micro(4.0), Micro(0.5, size=3))),
        "windows that differ": TrainCase(THREE, changing),
    }


def large_sizes(setting: TrainSetting, limits: SizeLimits) -> Edges:
    return {"as many as there are tokens": TrainCase(TWO, (Micro(4.0, size=40_000), Micro(0.5, size=30_000)))}


def short_window(setting: TrainSetting) -> Edges:
    return {
        "one left over": TrainCase(TWO, history(1, 3, 5)),
        "never filled": TrainCase(THREE, history(1, 3)),
        "two left over": TrainCase(THREE, _SIX[:5]),
        "under clipping": TrainCase(CLIPPED, history(0.25, 0.5, 5)),
        "under a schedule": TrainCase(replace(SCHEDULED, accumulate=3), _SIX[:4]),
    }


def nonfinite(setting: TrainSetting) -> Edges:
    later = history(Micro(1.0, zero_weights=True), 3, 1, 3)
    return {
        "NaN first": TrainCase(TWO, (*history(Micro(poison=math.nan), 1), *later)),
        "infinity last": TrainCase(TWO, (*history(1, replace(OVERFLOW, position=2)), *later)),
        "negative infinity in a later window": TrainCase(TWO, (*history(1, 3, Micro(poison=-math.inf), 1), *later)),
    }


def long_window(setting: TrainSetting) -> Edges:
    return {"ones, then twos": TrainCase(StepConfig(accumulate=320), (Micro(1.0, copies=280), Micro(2.0, copies=40)))}


def half_range(setting: TrainSetting) -> Edges:
    return {
        "a sum beyond float16": TrainCase(TWO, history(40000, 40000)),
        "a gradient times its examples": TrainCase(TWO, (Micro(2000.0, size=50), Micro(3000.0, size=2))),
    }


def mixed_dtypes(setting: TrainSetting) -> Edges:
    return {
        "windows of two": TrainCase(TWO, _SIX, mixed=True),
        "values that only float32 holds": TrainCase(TWO, history(0.7, 0.9, 1.1, 1.3), mixed=True),
    }


def clip_once(setting: TrainSetting) -> Edges:
    return {
        "one large, one small": TrainCase(CLIPPED, history(4, 0.25, 1, 0.125)),
        "another threshold and rate": TrainCase(replace(THREE, clip_norm=2.5), _SIX),
        "just above the threshold": TrainCase(CLIPPED, history(0.75, 0.75, -0.75, -0.75)),
        "before the momentum": TrainCase(replace(CLIPPED, optimizer="momentum"), _SIX),
    }


def large_clip_once(setting: TrainSetting, limits: SizeLimits) -> Edges:
    return large_cases.models(limits, CLIPPED, _SIX[:2])


def schedule_once(setting: TrainSetting) -> Edges:
    return {
        "halving": TrainCase(SCHEDULED, _SIX),
        "windows of three": TrainCase(replace(SCHEDULED, accumulate=3), _SIX),
        "weight decay follows it": TrainCase(_DECAYING, _SIX, start=1.0),
    }


def large_schedule_once(setting: TrainSetting, limits: SizeLimits) -> Edges:
    return large_cases.long_run(limits.steps, replace(TWO, rate_factor=large_cases.SLOW_DECAY), _SIX)


def optimizer_once(setting: TrainSetting) -> Edges:
    return {
        "AdamW": TrainCase(ADAMW, _SIX, start=1.0),
        "momentum": TrainCase(MOMENTUM, _SIX),
        "a window of zeros": TrainCase(MOMENTUM, history(1, 3, 0, 0, 2, 1)),
    }


def large_optimizer_once(setting: TrainSetting, limits: SizeLimits) -> Edges:
    return large_cases.long_run(limits.steps, MOMENTUM, _SIX)


def average_once(setting: TrainSetting) -> Edges:
    edges = {
        "three updates": TrainCase(AVERAGED, (Micro(copies=6),)),
        "a slower average": TrainCase(replace(THREE, average=0.875), (*_SIX, *_SIX)),
        "without accumulation": TrainCase(StepConfig(average=0.75), _SIX[:3]),
        "a decay of zero": TrainCase(replace(TWO, average=0.0), _SIX),
    }
    if setting.subject.variant.overflow != "propagate":
        edges["around a skipped update"] = TrainCase(AVERAGED, history(1, 3, 0.5, 4, OVERFLOW, OVERFLOW, 2, 1))
    return edges


def resume(setting: TrainSetting) -> Edges:
    again = Micro(0.3, resume=True)
    return {
        "within a window": TrainCase(MOMENTUM, history(1, 3, 0.5, Micro(4.0, resume=True), 2, 1)),
        "between windows": TrainCase(MOMENTUM, history(1, 3, Micro(0.5, resume=True), 4)),
        "two into a window": TrainCase(THREE, history(1, 3, Micro(0.5, resume=True), 4, 2, 1)),
        "under a schedule": TrainCase(SCHEDULED, history(1, 3, Micro(0.5, resume=True), 4)),
        "under clipping": TrainCase(CLIPPED, history(1, 3, Micro(0.5, resume=True), 4)),
        "between unequal sizes": TrainCase(TWO, history(Micro(4.0, size=3), Micro(0.5, resume=True), 1, 2)),
        "under an average": TrainCase(AVERAGED, history(1, 3, 2, 1, Micro(0.5, resume=True), 4)),
        "a small gradient after a large one": TrainCase(THREE, history(8, 0.03, Micro(0.03, resume=True))),
        "a sum that needs more bits": TrainCase(THREE, history(1.7, 0.33, again, 1.1, 3.3, again)),
    }


def undisturbed(setting: TrainSetting) -> Edges:
    return {
        "within a window": TrainCase(TWO, history(1, Micro(3.0, interlude=True), 0.5, 4)),
        "between windows": TrainCase(MOMENTUM, history(1, 3, Micro(0.5, interlude=True), 4)),
        "under an average": TrainCase(AVERAGED, history(1, 3, 2, 1, Micro(0.5, interlude=True), 4)),
    }
