"""No rule accuses an implementation that is right, however it differs from the reference."""

from dataclasses import replace

import numpy as np
import pytest

from edits import REWRITES, planted, rewritten
from miniatures import conventions, correct_subjects, loss_scale, noise_scale, schedule, training
from stepspec.adapters import Clipped, ClippingSubject, ClipVariant, ScheduleConfig, ScheduleVariant
from stepspec.conformance.areas.catalog import AREAS
from stepspec.conformance.areas.schedule.tolerance import acceptable_rate
from stepspec.conformance.core.profiles import PROFILES
from stepspec.conformance.core.setting import Setting
from support import PROFILE, judge, results_of

CORRECT = correct_subjects()


def in_each_dtype(subjects):
    return [pytest.param(each, dtype, id=f"{each.name} {dtype}") for each in subjects for dtype in each.dtypes]


def assert_no_alarm(results):
    assert [(r.rule, r.reason, r.failures) for r in results if r.verdict in ("fail", "error")] == []
    assert any(result.verdict == "pass" and result.cases > 0 for result in results)


@pytest.mark.parametrize(("subject", "dtype"), in_each_dtype([*CORRECT, *map(rewritten, REWRITES)]))
def test_a_correct_implementation_breaks_no_rule(subject, dtype):
    assert_no_alarm(results_of(subject, dtype, PROFILE))


def test_every_rule_is_passed_by_some_correct_implementation():
    def passes(rule, subject):
        return judge(subject, rule.id, rule.dtypes[0], "quick").verdict == "pass"

    unmet = [
        rule.id
        for area in AREAS.values()
        for rule in area.rules
        if not any(passes(rule, subject) for subject in CORRECT if subject.area == area.name)
    ]
    assert unmet == []


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "summed", [np.sum, lambda terms: np.cumsum(terms)[-1], lambda terms: np.cumsum(np.sort(terms)[::-1])[-1]]
)
def test_a_clipper_in_working_precision_that_branches_before_adding_eps(dtype, summed):
    def clip(config, grads, weights, mode):
        norm = np.sqrt(summed(np.concatenate([grad.ravel() for grad in grads]) ** 2))
        factor = norm.dtype.type(config.threshold / (norm + 1e-6) if norm > config.threshold else 1)
        return Clipped([grad * factor for grad in grads])

    assert (
        judge(ClippingSubject("branching", clip, variant=ClipVariant(eps=1e-6)), "CLIP-RESULT", dtype).verdict == "pass"
    )


@pytest.mark.parametrize("cap", [2.0**24, 2.0**126])
def test_a_scaler_with_a_ceiling_by_default(cap):
    class Capped(loss_scale.Scaler):
        def count_up(self):
            super().count_up()
            self.scale = min(self.scale, np.float32(cap))

    plain = loss_scale.subject()
    capped = replace(plain, build=lambda *arguments: Capped(plain.variant, *arguments))
    assert judge(capped, "SCALE-CEILING").verdict == "pass"


@pytest.mark.parametrize("rule", ["SCHED-ZERO-PEAK", "SCHED-GROUPS", "SCHED-FROZEN-GROUP"])
def test_a_schedule_that_stops_groups_from_rising_above_their_peak(rule):
    class Mended(schedule.Schedule):
        def rate(self, step, peak):
            return super().rate(step, peak) if step < self.config.warmup else min(peak, super().rate(step, peak))

    variant = ScheduleVariant(zero_peak="rises", group_end="shared")
    mended = replace(schedule.subject(), variant=variant, build=lambda *arguments: Mended(variant, *arguments))
    assert judge(mended, rule, "float64").verdict == "pass"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [100, 10**4, 10**6])
@pytest.mark.parametrize("power", [0.1, 0.5, 0.9])
def test_the_root_of_a_cosine_that_has_cancelled(dtype, length, power):
    subject, config = schedule.subject(), ScheduleConfig("cosine", peak=1.0, decay=length, power=power)
    setting = Setting(subject, dtype, subject.modes[0], PROFILES["default"])
    textbook = subject.build(config, np.zeros((), dtype), "eager")
    steps = range(length - 100, length + 1)
    assert [step for step in steps if not acceptable_rate(setting, config, step).holds(textbook.rate(step, 1.0))] == []
    # On the last step nothing is left to cancel, so a root of the rounding is too much.
    assert not acceptable_rate(setting, config, length).holds(setting.format.unit_roundoff**power + 1e-6)


def test_a_meter_that_reads_a_negative_signal_out_as_an_epsilon():
    plain = noise_scale.subject()

    def measure(*arguments):
        return (reading._replace(signal=max(reading.signal, 1e-8)) for reading in plain.measure(*arguments))

    assert judge(replace(plain, measure=measure), "NOISE-NO-CLAMP").verdict == "pass"


@pytest.mark.parametrize("subject", conventions.SUBJECTS, ids=lambda subject: subject.name)
def test_the_conventions_of_real_trainers_fit(subject):
    rules = AREAS[subject.area].rules
    results = [
        judge(subject, rule.id, dtype, PROFILE) for rule in rules for dtype in rule.dtypes_among(subject.dtypes, False)
    ]
    assert [(r.rule, r.reason, r.failures) for r in results if r.verdict in ("fail", "error")] == []
    assert sum(result.verdict == "pass" for result in results) >= 3


@pytest.mark.parametrize("area", ["accumulation", "step"])
@pytest.mark.parametrize(
    "limits",
    [
        {"fixed": {"optimizer": "momentum"}},
        {"fixed": {"optimizer": "adamw", "clip_norm": 1.0, "rate_factor": 0.5}},
        {"choices": {"optimizer": ("momentum", "adamw")}},
    ],
    ids=str,
)
def test_a_loop_with_no_plain_sgd_is_still_judged(area, limits):
    def failing(fault):
        options = {"area": area, "schedule_clock": "attempts"}
        loop = planted(fault, **options) if fault else training.subject(**options)
        limited = replace(loop, domain=replace(loop.domain, **limits))
        results = [judge(limited, rule.id, profile="quick") for rule in AREAS[area].rules if "float32" in rule.dtypes]
        assert results[0].cases > 0
        return {result.rule for result in results if result.verdict in ("fail", "error")}

    assert failing(None) == set()
    assert failing("clips the half-precision copy") & {"ACC-CLIP-ONCE", "STEP-CLIP-UNSCALED"}
