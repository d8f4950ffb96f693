"""One configuration against subjects whose departures are known by hand."""

import pytest

from edits import planted
from miniatures import conventions, loss_scale, schedule
from stepspec.adapters import ScalerConfig, ScheduleConfig, schedule_function
from stepspec.conformance.areas.loss_scale.case import ScalerCase, finite, overflow
from stepspec.conformance.areas.schedule.case import ScheduleCase
from stepspec.conformance.tools.compare.departure import compare_subject
from support import TESTS, stepspec

RECIPE = ScheduleCase(ScheduleConfig("cosine", peak=3e-4, end=3e-5, warmup=2000, decay=598_000))
NAMED = {subject.name: subject for subject in conventions.SUBJECTS}


def slips_late(step, peak, end, warmup, decay):
    rate = conventions.like_maxtext(min(step, warmup + decay), peak, end, warmup, decay)
    return rate * (1.01 if step >= 123_457 else 1)


@pytest.mark.parametrize(
    ("subject", "outcome", "step", "text"),
    [
        (schedule.subject(), "agrees", None, "through step 659800"),
        (NAMED["like_nanogpt"], "departs", 0, "not 0"),
        (NAMED["like_maxtext"], "departs", 600_000, "the rate is 0, not 3e-05"),
        (schedule.subject(after_end="rebound"), "departs", 600_001, "not 3e-05"),
        (schedule_function(slips_late, "cosine"), "departs", 123_457, "the rate is"),
        (NAMED["like_olmo"], "cannot", None, "start would be 3e-05, not 0"),
        (schedule.subject(shape="linear"), "other-shape", None, ""),
    ],
)
def test_a_schedule(subject, outcome, step, text):
    found = compare_subject(subject, RECIPE, "cpu")
    assert (found.outcome, found.step, text in found.text) == (outcome, step, True), found.text


@pytest.mark.parametrize(
    ("subject", "outcome", "step", "text"),
    [
        (loss_scale.subject(), "agrees", None, "through step 11"),
        (planted("grows a step late"), "departs", 3, "the scale is 8, not 16"),
        (planted("no floor"), "departs", 9, "the scale is 0.5, not 1"),
        (planted("unscales by the new scale"), "departs", 3, "a weight is -2.5, not -3"),
        (loss_scale.subject(at_floor="abort"), "departs", 9, "it raises GaveUp"),
    ],
)
def test_a_scaler(subject, outcome, step, text):
    found = compare_subject(subject, ScalerCase(ScalerConfig(8.0, 3), (finite(4), overflow(6), finite())), "cpu")
    assert (found.outcome, found.step, text in found.text) == (outcome, step, True), found.text


def test_the_command_shows_the_call():
    example = TESTS.parent / "examples" / "plain_function.py"
    outcome = stepspec("compare", "schedule", example, "--peak", "3e-4", "--warmup", "10", "--total", "110")
    assert outcome.stdout.splitlines()[2:] == [
        "warmup_cosine (eager) agrees through step 120",
        "    warmup_cosine(step=0, peak=0.0003, warmup=10, decay=100)",
    ]
