"""`stepspec doctor` on adapters that are wrong in the ways that authors' are."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from edits import planted
from miniatures import clipping, conventions, loss_scale, noise_scale, schedule, training
from stepspec.adapters import (
    Clipped,
    ClippingSubject,
    Domain,
    LossScaleSubject,
    Unsupported,
    clipping_function,
    schedule_function,
)
from stepspec.conformance.tools.doctor.examine import examine
from support import stepspec


@np.errstate(all="ignore")
def clip(grads, threshold, eps=0.0):
    norm = np.linalg.norm(np.concatenate([np.float64(grad).ravel() for grad in grads]))
    return [grad * min(1, threshold / float(norm + eps)) if norm else grad for grad in grads]


def undeclared(subject, **changes):
    return replace(subject, variant=type(subject.variant)(), **changes)


def named(name):
    return next(subject for subject in conventions.SUBJECTS if subject.name == name)


def unsupported(*_):
    raise Unsupported("not today")


CALLS = itertools.count()


@pytest.mark.parametrize(
    ("subject", "advice"),
    [
        (clipping_function(lambda grads, threshold: clip(grads, threshold, 1e-6)), "matches eps=1e-6"),
        (clipping_function(lambda grads, threshold: [clip([g], threshold)[0] for g in grads]), "kind='tensor-norm'"),
        (undeclared(named("torchtitan-linear-0")), "counts steps from 1"),
        (undeclared(named("like_nanogpt")), "warmup_offset=1, warmup_extra=1, zero_peak='rises'"),
        (undeclared(named("like_maxtext")), "after_end='zero'"),
        (replace(named("torchtitan-one-minus-sqrt-1"), shape="cosine"), "shape='one-minus-sqrt'"),
        (schedule_function(lambda step, peak: np.float32(peak), "constant"), "dtypes=('float32',)"),
        (undeclared(loss_scale.subject(hysteresis="consecutive", at_floor="abort")), "'consecutive', at_floor='abort'"),
        (undeclared(loss_scale.subject(default_floor=2.0**-10)), "default_floor=0.0009765625"),
        (undeclared(noise_scale.subject(estimator="harmonic")), "estimator='harmonic'"),
        (undeclared(training.subject(reduction="sum")), "reduction='sum'"),
        (undeclared(training.subject(area="step", schedule_clock="attempts")), "schedule_clock='attempts'"),
        (clipping_function(lambda grads, threshold: [g.ravel()[None] for g in grads]), "keep each leaf's shape"),
        (clipping_function(lambda grads, threshold: grads[0]), "must be a list of gradients"),
        (ClippingSubject("list", lambda config, grads, *_: grads), "must give a Clipped"),
        (ClippingSubject("leak", lambda config, grads, *_: Clipped([g + next(CALLS) for g in grads])), "state leaks"),
        (clipping_function(lambda grads, threshold: grads.norm()), "test_doctor.py, line"),
        (ClippingSubject("never", unsupported), "narrow its domain"),
        (LossScaleSubject("no step", lambda *_: object()), "a method step"),
        (replace(loss_scale.subject(), domain=Domain(fixed={"growth_factor": 0.5})), "its domain leaves no case"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_says_what_to_mend(subject, advice):
    [finding] = examine(subject, "cpu")
    assert (finding.kind, advice in finding.text) == ("mend", True), finding.text


@pytest.mark.parametrize(
    "subject",
    [*conventions.SUBJECTS, *(s for m in (clipping, loss_scale, schedule, noise_scale, training) for s in m.CORRECT)],
    ids=lambda subject: subject.name,
)
def test_a_sound_adapter_has_nothing_to_mend(subject):
    assert examine(subject, "cpu") == ()


def test_a_bug_that_no_variant_explains_is_not_put_down_to_the_adapter():
    [finding] = examine(planted("no plateau"), "cpu")
    assert (finding.kind, "SCHED-VALUE" in finding.text) == ("note", True)


def test_a_crash_costs_one_subject(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import os\nfrom stepspec.adapters import schedule_function as of\n"
        "SUBJECTS = [of(lambda step: os._exit(9), name='dies'), of(lambda step, peak: peak, 'constant', name='lives')]"
    )
    outcome = stepspec("doctor", tmp_path / "mine.py")
    assert outcome.returncode == 1
    assert outcome.stdout.splitlines()[:2] == [
        "MEND dies: the process exited with status 9; `stepspec run` names the input",
        "OK   lives",
    ]
