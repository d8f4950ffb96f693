"""Each fault must give a new failure on every seed, in a result that has none without it.

The targets are those in STEPSPEC_TARGETS, or else all that are installed. STEPSPEC_SEEDS is the number of seeds.
"""

import os
from functools import cache

import pytest

from patched.catalog import FAULTS
from patched.planting import planted
from stepspec.adapters.builtin import keras_backend
from stepspec.conformance.baseline import shipped
from stepspec.conformance.loading import describe, load_subjects
from stepspec.conformance.results import Key
from stepspec.conformance.targets import named_targets, worker_environment
from stepspec.conformance.worker import Assignment, judge_key
from support import SEEDS

NAMED = named_targets()
TARGETS = os.environ.get("STEPSPEC_TARGETS", "").split() or [
    name for name, target in NAMED.items() if target.built_in and target.missing_module() is None
]


class Missed(AssertionError):
    """The one way in which a fault that is marked `missed` may fail."""


@pytest.fixture(scope="module", autouse=True)
def _environment_of_a_worker():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in worker_environment("cpu").items():
            patch.setenv(name, value)
        yield


@cache
def loaded(target):
    subjects = load_subjects(NAMED[target])
    return {subject.name: subject for subject in subjects}, describe(NAMED[target], subjects), shipped(target)


def judged(target, key, seed):
    subjects, description, known_failures = loaded(target)
    assignment = Assignment(NAMED[target], "cpu", "default", seed, known_failures)
    return judge_key(assignment, description, subjects[key.subject], key)


unpatched = cache(judged)


def parameter(fault):
    marks = [pytest.mark.xfail(reason=fault.missed, raises=Missed, strict=True)] if fault.missed else []
    return pytest.param(fault, id=f"{fault.target}-{fault.id}", marks=marks)


@pytest.mark.parametrize(
    "fault",
    [parameter(fault) for fault in FAULTS if fault.target in TARGETS and fault.backend in (None, keras_backend())],
)
def test_a_fault_is_a_new_failure(fault):
    subject = loaded(fault.target)[0][fault.subject]
    mode = {mode.name: mode for mode in subject.modes}[fault.mode] if fault.mode else subject.modes[0]
    dtype = fault.dtype or ("float32" if "float32" in subject.dtypes else subject.dtypes[0])
    key = Key(subject.name, fault.rule, dtype, mode.name)
    for seed in SEEDS:
        before = unpatched(fault.target, key, seed)
        assert before.verdict == "pass" or before.known, f"unpatched, on seed {seed}: {before}"
        with planted(fault, mode.compiled):
            result = judged(fault.target, key, seed)
        assert result.verdict != "error", result.reason
        new = {failure.symptom for failure in result.failures if not failure.known}
        assert not new & {"raises:NameError", "raises:UnboundLocalError"}, "the fault itself is broken"
        if not new:
            raise Missed(f"{key} is {'known' if result.known else result.verdict} on seed {seed}")
