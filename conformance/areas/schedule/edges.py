"""The named edge cases of each schedule rule. The first of each is the one that `quick` keeps in slow modes.

They set every field, and a subject's domain keeps those that it takes.
"""

from dataclasses import replace
from typing import Any

from stepspec.adapters import ScheduleConfig
from stepspec.conformance.areas.schedule.case import ScheduleCase, ScheduleSetting
from stepspec.conformance.core.large_cases import SizeLimits

Edges = dict[str, ScheduleCase]

_SMALL = ScheduleConfig("one-cycle-cosine", peak=1.0, end=0.1, warmup=2, stable=2, decay=4, tail=2, factor=0.5)
# Lengths that are no power of two, and no field at a value that could be dropped unnoticed.
_UNEVEN = replace(
    _SMALL, peak=0.01, start=0.001, end=0.0001, warmup=3, stable=1, decay=10, tail=5, power=0.9, factor=0.8,
    cycle_growth=2, cycles=2,
)  # fmt: skip


def small(**changes: Any) -> ScheduleCase:
    return ScheduleCase(replace(_SMALL, **changes))


def uneven(**changes: Any) -> ScheduleCase:
    return ScheduleCase(replace(_UNEVEN, **changes))


def ordinary(setting: ScheduleSetting) -> Edges:
    # An exponential decay may refuse a factor of one.
    level = {"every cycle as high as the first": small(factor=1.0)} if setting.subject.shape == "restarts" else {}
    return {
        "uneven": uneven(),
        "small": small(),
        "stairs": small(staircase=True, power=2.0, end=0.0, stable=0),
        "tiny rates, a long warmup": uneven(peak=3e-7, start=1e-8, end=2e-8, warmup=17, decay=3, cycles=None),
        "a large peak, a floor that is reached": small(peak=12.5, end=7.0, factor=0.8, cycles=6),
        "stairs down to a floor": small(staircase=True, end=0.3),
        "tiny rates, a long decay": uneven(peak=3e-8, start=1e-9, end=2e-9, decay=47, power=1.0),
        "small, with another power": small(power=2.0),
        "one step up, many down": small(warmup=1, stable=0, decay=47, end=0.0),
        "phases of one step": small(warmup=1, stable=1, decay=1, tail=1, factor=0.9, end=0.0),
        **level,
    }


def zero_peak(setting: ScheduleSetting) -> Edges:
    return {
        "all zero": small(peak=0.0, end=0.0),
        "an end above it": small(peak=0.0),
        "a start above it": small(peak=0.0, start=0.2, end=0.0),
        "all zero, and longer": small(peak=0.0, end=0.0, decay=18),
    }


def empty_phase(setting: ScheduleSetting) -> Edges:
    return {
        "no warmup": small(warmup=0),
        "no decay": small(decay=0),
        "no tail": small(tail=0),
        "no steps at all": small(warmup=0, stable=0, decay=0, tail=0),
    }


def past_end(setting: ScheduleSetting) -> Edges:
    return {"uneven": uneven(), "small": small()}


def long_run(setting: ScheduleSetting) -> Edges:
    if not setting.subject.seeks:
        return {"thousands of steps": _stepped_through(2100)}
    return {
        "past 2**24": uneven(warmup=2000, stable=10**6, decay=3 * 10**7, tail=10**6),
        "close to 2**31": uneven(warmup=10**8, decay=5 * 10**8, tail=10**8, power=1.0),
    }


def large_long_run(setting: ScheduleSetting, limits: SizeLimits) -> Edges:
    """A run of tens of thousands of steps, short enough that float32 still tells one step from the next."""
    return {"tens of thousands of steps": _stepped_through(10 * limits.steps)}


def _stepped_through(length: int) -> ScheduleCase:
    return uneven(warmup=length // 10, decay=length, factor=0.999, cycles=1, cycle_growth=1)


def exact_jump(setting: ScheduleSetting) -> Edges:
    return {
        "a period of 41": small(decay=41, staircase=True, end=0.0),
        "doubling from 10": small(decay=10, staircase=True, cycle_growth=2, factor=0.9, end=0.0),
        "tripling from 1": small(decay=1, staircase=True, cycle_growth=3, factor=0.9, end=0.0),
    }


def groups(setting: ScheduleSetting) -> Edges:
    return {
        "three peaks": uneven(other_peaks=(0.002, 0.05)),
        "one frozen, no floor": small(other_peaks=(0.0, 0.5), end=0.0),
        "nine groups": small(other_peaks=(0.5, 0.25, 2.0, 0.5, 1.0, 0.75, 3.0, 0.125)),
    }


def frozen_group(setting: ScheduleSetting) -> Edges:
    return {"under a floor": small(other_peaks=(0.0,))}


def integer_literal(setting: ScheduleSetting) -> Edges:
    return {
        "a start of 0": small(start=0, peak=0.1, end=0.0),
        "a peak of 1": small(peak=1),
        "an end of 0": small(peak=0.1, end=0),
        "a peak of 1, and longer": small(peak=1, decay=18),
        "peaks of 1 and 2": small(peak=1, other_peaks=(2,), end=0.0),
        "peaks of 1 and 0.5": small(peak=1, other_peaks=(0.5,), end=0.0),
    }


def resume(setting: ScheduleSetting) -> Edges:
    config = uneven(other_peaks=(0.002,)).config
    edges = {"during the decay": ScheduleCase(config, 7), "during the warmup": ScheduleCase(config, 2)}
    if not setting.mode.compiled:
        edges["in a later cycle"] = replace(small(decay=2, cycle_growth=2), resume_at=7)
        edges["after a long stable phase"] = replace(small(stable=6), resume_at=9)
        edges["past the end"] = replace(small(), resume_at=11)
        edges["between two stairs"] = replace(small(decay=3, staircase=True), resume_at=4)
        edges["on a stair"] = replace(small(decay=2, staircase=True), resume_at=4)
        edges |= {f"after {cut} updates": ScheduleCase(config, cut) for cut in (0, 3, 4)}
    if setting.dtype == "bfloat16":
        edges["at a step that bfloat16 does not hold"] = replace(uneven(warmup=250, decay=12), resume_at=257)
    return edges


def large_resume(setting: ScheduleSetting, limits: SizeLimits) -> Edges:
    return {"after hundreds of updates": replace(uneven(decay=300, cycles=1), resume_at=270)}
