"""One step of a schedule, with the update of one weight through which its adapter reads the rate."""

from dataclasses import replace

import numpy as np
import pytest

from stepspec.adapters import ScheduleConfig
from stepspec.conformance.areas.schedule.case import ScheduleCase, fit
from stepspec.conformance.areas.schedule.tolerance import acceptable_near_jump
from stepspec.conformance.core.profiles import PROFILES
from stepspec.conformance.core.setting import Setting

STEPS = 50
RUN = ScheduleConfig("one-cycle-cosine", 1e-3, 1e-4, 1e-5, warmup=20, stable=10, decay=10**5, factor=0.999)


@pytest.mark.subjects("schedule")
def test_schedule(bench):
    subject = bench.entrant.subject
    setting = Setting(subject, bench.dtype, bench.entrant.mode, PROFILES["default"])
    case = fit(setting, ScheduleCase(replace(RUN, tail=10**4)))
    if case is None or (case.config.total or np.inf) < STEPS * (bench.rounds + 2):
        pytest.skip("its domain has no run as long as the benchmark")
    schedule = subject.build(case.config, setting.put(np.zeros((), setting.format.numpy)), setting.mode.name)
    # Adapters may give the same weight each time, so the rates of the checked round are read at once.
    readers = iter([lambda weight: setting.get_number(weight, "a weight")])

    def run(_):
        read = next(readers, lambda weight: weight)
        return [read(schedule.update()[0]) for _ in range(STEPS)]

    def beyond_the_tolerance(rates):
        intervals = (acceptable_near_jump(setting, case.config, step) for step in range(STEPS))
        gaps = [(low - rate, rate - high, 0.0) for rate, (low, high) in zip(rates, intervals, strict=True)]
        return float(np.max(gaps)) / case.config.peak

    bench.record(bench.measure("a schedule step", "one group", run, beyond_the_tolerance, calls=STEPS, tolerance=0.0))
