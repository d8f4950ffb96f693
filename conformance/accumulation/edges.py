"""The named edge cases of each accumulation rule. The first of each is the one that `quick` keeps in slow modes."""

import math
from dataclasses import replace

from stepspec.adapters import StepConfig
from stepspec.conformance.training.case import OVERFLOW, Micro, TrainCase, TrainSetting, history

Edges = dict[str, TrainCase]

TWO, THREE = StepConfig(accumulate=2), StepConfig(accumulate=3, rate=0.5)
CLIPPED, SCHEDULED, AVERAGED = replace(TWO, clip_norm=1.0), replace(TWO, rate_factor=0.5), replace(TWO, average=0.5)
MOMENTUM, ADAMW = replace(TWO, optimizer="momentum"), replace(TWO, optimizer="adamw", rate=0.25)

_SIX = history(1, 3, 0.5, 4, 2, 0.25)


def big_batch(setting: TrainSetting) -> Edges:
    return {"windows of two": TrainCase(TWO, _SIX), "windows of three": TrainCase(THREE, _SIX)}


def mid_window(setting: TrainSetting) -> Edges:
    return {
        "weight decay": TrainCase(ADAMW, _SIX, start=1.0),
        "momentum": TrainCase(MOMENTUM, _SIX),
        **big_batch(setting),
    }


def single(setting: TrainSetting) -> Edges:
    return {"three updates": TrainCase(StepConfig(), history(1, 3, 0.5))}


def sizes(setting: TrainSetting) -> Edges:
    return {"one example and three": TrainCase(TWO, (Micro(4.0), Micro(0.5, size=3)))}


def short_window(setting: TrainSetting) -> Edges:
    return {"one left over": TrainCase(TWO, history(1, 3, 5)), "never filled": TrainCase(THREE, history(1, 3))}


def nonfinite(setting: TrainSetting) -> Edges:
    later = history(Micro(1.0, zero_weights=True), 3, 1, 3)
    return {
        "NaN first": TrainCase(TWO, (*history(Micro(poison=math.nan), 1), *later)),
        "infinity last": TrainCase(TWO, (*history(1, replace(OVERFLOW, position=2)), *later)),
    }


def long_window(setting: TrainSetting) -> Edges:
    return {"ones, then twos": TrainCase(StepConfig(accumulate=320), (Micro(1.0, copies=280), Micro(2.0, copies=40)))}


def half_range(setting: TrainSetting) -> Edges:
    return {"a sum beyond float16": TrainCase(TWO, history(40000, 40000))}


def mixed_dtypes(setting: TrainSetting) -> Edges:
    return {"windows of two": TrainCase(TWO, _SIX, mixed=True)}


def clip_once(setting: TrainSetting) -> Edges:
    return {"one large, one small": TrainCase(CLIPPED, history(4, 0.25, 1, 0.125))}


def schedule_once(setting: TrainSetting) -> Edges:
    return {"halving": TrainCase(SCHEDULED, _SIX)}


def optimizer_once(setting: TrainSetting) -> Edges:
    return {"AdamW": TrainCase(ADAMW, _SIX, start=1.0), "momentum": TrainCase(MOMENTUM, _SIX)}


def average_once(setting: TrainSetting) -> Edges:
    return {"three updates": TrainCase(AVERAGED, (Micro(copies=6),))}


def resume(setting: TrainSetting) -> Edges:
    return {
        "within a window": TrainCase(MOMENTUM, history(1, 3, 0.5, Micro(4.0, resume=True), 2, 1)),
        "between windows": TrainCase(MOMENTUM, history(1, 3, Micro(0.5, resume=True), 4)),
    }


def undisturbed(setting: TrainSetting) -> Edges:
    return {
        "within a window": TrainCase(TWO, history(1, Micro(3.0, interlude=True), 0.5, 4)),
        "between windows": TrainCase(MOMENTUM, history(1, 3, Micro(0.5, interlude=True), 4)),
    }
