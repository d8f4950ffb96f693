"""Generated schedule cases. They set every field, and a subject's domain keeps those that it takes."""

from dataclasses import replace
from typing import Any

from hypothesis import strategies as st

from stepspec.adapters import ScheduleConfig
from stepspec.conformance.areas.schedule.case import ScheduleCase, ScheduleSetting

Cases = st.SearchStrategy[ScheduleCase]

_SHORT = st.integers(1, 12)
_PEAKS = st.sampled_from([1.0, 1e-3, 3e-4, 0.05, 6e-6, 12.5])
_CHOICES: dict[str, st.SearchStrategy[Any]] = {
    "warmup": _SHORT | st.sampled_from([41, 100]),
    "stable": st.integers(0, 7),
    "decay": _SHORT | st.sampled_from([30, 47, 100]),
    "tail": _SHORT,
    "power": st.sampled_from([1.0, 2.0, 0.9, 0.5]),
    "factor": st.sampled_from([0.5, 0.9, 0.96, 0.1]),
    "staircase": st.booleans(),
    "cycle_growth": st.integers(1, 3),
    "cycles": st.none() | st.integers(1, 3),
}


@st.composite
def _cases(draw: st.DrawFn, /, setting: ScheduleSetting, **choices: st.SearchStrategy[Any]) -> ScheduleCase:
    peak = draw(_PEAKS)
    shares = {"start": st.sampled_from([0.0, 0.1, 0.04, 1.0]), "end": st.sampled_from([0.0, 0.1, 0.01, 1.0])}
    offered = {name: share.map(lambda part: part * peak) for name, share in shares.items()} | _CHOICES | choices
    drawn: dict[str, Any] = {"peak": peak}
    drawn |= {name: draw(choice) for name, choice in offered.items() if name in setting.subject.domain.free}
    return ScheduleCase(ScheduleConfig("one-cycle-cosine", **drawn))


def ordinary(setting: ScheduleSetting) -> Cases:
    return _cases(setting)


def zero_peak(setting: ScheduleSetting) -> Cases:
    rate = st.sampled_from([0.0, 0.1])
    return _cases(setting, peak=st.just(0.0), start=rate, end=rate, power=st.sampled_from([1.0, 2.0]))


def empty_phase(setting: ScheduleSetting) -> Cases:
    length = st.sampled_from([0, 0, 1, 5])
    return _cases(setting, warmup=length, decay=length, tail=length)


def long_run(setting: ScheduleSetting) -> Cases:
    if not setting.subject.seeks:
        return _cases(setting, decay=st.integers(2001, 3000), cycle_growth=st.just(1), factor=st.just(0.999))
    length = st.sampled_from([10**4, 30_000, 10**6, 2**24 + 1, 10**8])
    return _cases(setting, warmup=length, decay=length, tail=length)


def exact_jump(setting: ScheduleSetting) -> Cases:
    return _cases(setting, decay=st.integers(1, 64), staircase=st.just(True), cycles=st.none(), end=st.just(0.0))


def groups(setting: ScheduleSetting) -> Cases:
    return _cases(setting, other_peaks=st.lists(_PEAKS, min_size=1, max_size=3).map(tuple))


def frozen_group(setting: ScheduleSetting) -> Cases:
    return _cases(setting, other_peaks=st.sampled_from([(0.0,), (0.5, 0.0), (0.0, 0.5)]))


def integer_literal(setting: ScheduleSetting) -> Cases:
    zero = st.sampled_from([0, 0.0])
    return _cases(setting, peak=st.sampled_from([1, 2, 0.5]), start=zero, end=zero | st.just(0.1))


def resume(setting: ScheduleSetting) -> Cases:
    cases = _cases(setting, warmup=_SHORT, decay=_SHORT, other_peaks=st.sampled_from([(), (0.5,)]))
    return st.builds(replace, cases, resume_at=st.integers(0, 15))
