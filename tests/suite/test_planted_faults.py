"""Every rule catches a planted fault, and none accuses an implementation that is right."""

import pytest

from miniatures import clipping, loss_scale, noise_scale, schedule, sharding, training
from stepspec.conformance.catalog import AREAS, RULES
from support import WITHOUT_STEPSPEC, judge, python

MINIATURES = (clipping, loss_scale, schedule, noise_scale, training, sharding)
FAULTS = [
    pytest.param(module.subject(fault, **options), rule, dtype, id=f"{rule}: {fault or options}")
    for module in MINIATURES
    for rule, dtype, fault, options in module.FAULTS
]
CORRECT = [subject for module in MINIATURES for subject in module.CORRECT]


def results_of(subject, dtype, profile="default"):
    rules = (rule for rule in AREAS[subject.area].rules if rule.is_for("placements" in subject.domain.named))
    return [judge(subject, rule.id, dtype, profile) for rule in rules if dtype in rule.dtypes]


def test_every_rule_has_a_planted_fault():
    assert {rule for module in MINIATURES for rule, *_ in module.FAULTS} == set(RULES)


@pytest.mark.parametrize(("faulty", "rule", "dtype"), FAULTS)
def test_the_rule_catches_the_fault(faulty, rule, dtype, tmp_path):
    result = judge(faulty, rule, dtype)
    assert (result.verdict, result.known) == ("fail", False), result.reason
    script = tmp_path / "repro.py"
    script.write_text(result.failures[0].repro)
    outcome = python("-c", WITHOUT_STEPSPEC, script)
    symptom = result.failures[0].symptom
    expected_error = symptom.removeprefix("raises:") if symptom.startswith("raises:") else "AssertionError"
    assert outcome.stderr.splitlines()[-1].startswith(expected_error), outcome.stderr


@pytest.mark.parametrize(
    ("subject", "dtype"), [pytest.param(s, d, id=f"{s.name} {d}") for s in CORRECT for d in s.dtypes]
)
def test_a_correct_implementation_breaks_no_rule(subject, dtype):
    results = results_of(subject, dtype)
    assert [
        (result.rule, result.reason, result.failures) for result in results if result.verdict in ("fail", "error")
    ] == []
    assert all(result.cases > 0 for result in results if result.verdict == "pass")
    assert results[-1 if getattr(subject, "shape", None) == "unknown" else 0].verdict == "pass"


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


@pytest.mark.parametrize(
    ("faulty", "rule"),
    [
        (clipping.subject("last slice wins"), "CLIP-SPARSE"),
        (clipping.subject("first 256 leaves"), "CLIP-MANY-LEAVES"),
        (loss_scale.subject("grows a step late"), "SCALE-GROWTH-TIMING"),
        (loss_scale.subject("ignores the configured floor"), "SCALE-CONFIGURED-FLOOR"),
        (schedule.subject("saves no step"), "SCHED-RESUME"),
        (schedule.subject("no warmup stays at the start"), "SCHED-EMPTY-PHASE"),
        (noise_scale.subject("averages an overflow"), "NOISE-NONFINITE"),
        (sharding.subject("counts a replicated leaf on each rank"), "CLIP-SHARDING"),
        (sharding.subject("skips on its own overflow alone", "loss-scale"), "SCALE-ANY-RANK"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_cause_fails_one_rule(faulty, rule):
    assert {result.rule for result in results_of(faulty, "float32") if result.verdict == "fail"} == {rule}
