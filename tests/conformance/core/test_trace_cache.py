"""Rules share the runs of a subject, and no result shows it."""

import warnings
from collections import Counter
from dataclasses import replace

import pytest

from edits import planted
from miniatures import loss_scale, noise_scale, training
from stepspec.adapters import Framework
from stepspec.conformance.core.profiles import PROFILES
from stepspec.conformance.core.results import Key
from stepspec.conformance.core.setting import Setting
from stepspec.conformance.engine.judge import Judge
from stepspec.conformance.known_failures.baseline import Baseline
from stepspec.conformance.runner.messages import Description, WorkerConfig
from stepspec.conformance.runner.targets import Target
from stepspec.conformance.runner.worker.serve import judge_key
from support import judge, results_of


def without_sharing(subject, rule):
    setting = Setting(subject, "float32", subject.modes[0], PROFILES["quick"])
    return Judge("miniature", Key(subject.name, rule, "float32", "eager"), setting).result()


@pytest.mark.parametrize(
    "subject",
    [
        loss_scale.subject(),
        noise_scale.subject(),
        training.subject("step"),
        planted("grows a step late"),
        planted("averages an overflow"),
    ],
    ids=lambda subject: subject.area,
)
def test_each_result_is_what_it_would_be_alone(subject):
    together = results_of(subject, "float32", "quick")
    assert list(map(repr, together)) == [repr(without_sharing(subject, result.rule)) for result in together]


def test_a_history_is_run_once_for_each_dtype():
    runs, right, traces = Counter(), training.subject("step"), {}

    def train(*given):
        runs[repr(given)] += 1
        return right.train(*given)

    counted = replace(right, train=train, dtypes=("float16", "float32"))
    for dtype in counted.dtypes:
        for rule in ("STEP-SKIP-REPORTED", "STEP-COUNTER"):
            assert judge(counted, rule, dtype, "quick", traces).verdict == "pass"
    assert set(runs.values()) == {1}
    assert any("float16" in given for given in runs)
    assert any("float16" not in given for given in runs)


def test_few_traces_are_kept():
    traces = {str(number): (None, set()) for number in range(512)}
    judge(loss_scale.subject(), "SCALE-BACKOFF", profile="quick", traces=traces)
    assert (len(traces), "0" in traces, "511" in traces) == (512, False, True)


def test_each_rule_hears_of_a_fall_back():
    class Elsewhere(Framework):
        def find_device(self, device):
            return "cpu"

    def train(config, weights, batches, mode):
        if len(batches) == 8:
            warnings.warn("this operation will fall back to the CPU", stacklevel=1)
        return right.train(config, weights, batches, mode)

    right, traces = training.subject("step"), {}
    subject = replace(right, train=train, framework=Elsewhere())
    config = WorkerConfig(Target("mine", "mine"), "npu", "quick", 0, Baseline())
    # The second time, every history has been seen before.
    for _ in range(2):
        key = Key(subject.name, "STEP-COUNTER", "float32", "eager")
        assert "fall back" in judge_key(config, Description((), {}), subject, key, traces=traces).fallback
