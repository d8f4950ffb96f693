"""Turns each area's edge cases into vectors, with the bounds that its checks use."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from stepspec.adapters import (
    AccumulationSubject,
    ClippingSubject,
    Domain,
    LossScaleSubject,
    NoiseScaleSubject,
    ScheduleSubject,
    Sparse,
    StepSubject,
)
from stepspec.conformance.areas.catalog import RULES
from stepspec.conformance.areas.clipping.checks import between_zero_and_input, holds_the_norm
from stepspec.conformance.areas.clipping.expected import Expected
from stepspec.conformance.areas.clipping.tolerance import acceptable_gradient, acceptable_norm
from stepspec.conformance.areas.loss_scale.tolerance import BACKWARD_ROUNDINGS, SCALE_ROUNDINGS, UNSCALE_ROUNDINGS
from stepspec.conformance.areas.noise_scale.tolerance import acceptable_readings
from stepspec.conformance.areas.training.tolerance import expected_steps
from stepspec.conformance.core.mismatch import Interval
from stepspec.conformance.core.spec import SPEC_VERSION
from stepspec.conformance.tools.vectors import records
from stepspec.conformance.tools.vectors.edges import each_edge, never_called, taking_everything
from stepspec.conformance.tools.vectors.records import bounds, each_bits, each_bounds, period_of
from stepspec.reference import loss_scale
from stepspec.reference.formats import DTYPES, FLOAT32
from stepspec.reference.parameters import ClipKind
from stepspec.reference.rounding import round_to

# A leaf that does not repeat and is longer than this is left out, with its edge case.
MOST_ELEMENTS = 1100
_SCHEDULE_FIELDS = {
    "constant": (),
    "linear": ("end", "stable", "decay"),
    "polynomial": ("end", "stable", "decay", "power"),
    "cosine": ("end", "stable", "decay", "power"),
    "one-minus-sqrt": ("end", "stable", "decay"),
    "exponential": ("end", "stable", "decay", "factor", "staircase"),
    "inverse-sqrt": ("end", "stable", "decay"),
    "restarts": ("end", "decay", "factor", "cycle_growth", "cycles"),
    "one-cycle-cosine": ("end", "decay", "tail"),
    "one-cycle-linear": ("end", "decay", "tail"),
}


def vectors(areas: list[str]) -> records.Vectors:
    """Those of the other areas are empty."""
    loop: dict[str, Any] = {"takes_sizes": True, "takes_interludes": True, "takes_absent": True, "resumes": "anywhere"}
    made: dict[str, Iterator[Any]] = {
        "clipping": _clipping(),
        "loss-scale": _loss_scale(),
        "schedule": _schedule(),
        "noise-scale": _noise_scale(),
        "accumulation": _training(AccumulationSubject("reference", never_called, dtypes=DTYPES[:3], **loop)),
        "step": _training(StepSubject("reference", never_called, reports=("skipped", "counter"), **loop)),
    }
    return records.Vectors(records.FORMAT_VERSION, SPEC_VERSION, *(tuple(made[a]) if a in areas else () for a in made))


def _clipping() -> Iterator[records.ClipVector]:
    for kind in get_args(ClipKind):
        takes = ("threshold", *["order"] * kind.endswith("norm"), *["weight_floor"] * (kind == "adaptive"))
        subject = ClippingSubject("reference", never_called, kind, sparse=True, domain=Domain(takes))
        for setting, case, head in each_edge(subject, without=["CLIP-KEEPS-DTYPE"]):
            expected, negative = Expected(setting, case), case.config.threshold < 0
            leaves = [_leaf(expected, index, negative) for index in range(len(case.leaves))]
            if None not in leaves:
                has_norm = kind == "global-norm" and not negative and holds_the_norm(expected)
                yield records.ClipVector(
                    **head,
                    kind=kind,
                    leaves=tuple(filter(None, leaves)),
                    norm=bounds(*acceptable_norm(expected)) if has_norm else None,
                    may_refuse=negative or head["rule"] == "CLIP-NO-GRADIENT",
                )


def _leaf(expected: Expected, index: int, negative: bool) -> records.ClipLeaf | None:
    leaf, grad = expected.case.leaves[index], expected.grads[index]
    head = expected.formats[index].name, leaf.dense_shape, leaf.copies, leaf.rows
    if grad is None:
        return records.ClipLeaf(*head, None, None, (), ())
    values = period_of(grad.values if isinstance(grad, Sparse) else grad)
    if values.size > MOST_ELEMENTS:
        return None
    low, high = map(period_of, (between_zero_and_input if negative else acceptable_gradient)(expected, index))
    weights = each_bits(period_of(expected.weights[index])) if expected.kind == "adaptive" else None
    if max(low.size, high.size) > MOST_ELEMENTS:
        return None
    return records.ClipLeaf(*head, each_bits(values), weights, each_bits(low), each_bits(high))


def _loss_scale() -> Iterator[records.ScalerVector]:
    subject = taking_everything(LossScaleSubject("reference", never_called, dtypes=("float32",)))
    relative = (BACKWARD_ROUNDINGS + UNSCALE_ROUNDINGS) * FLOAT32.unit_roundoff
    for _, case, head in each_edge(subject):
        state, changes, steps, aborts = loss_scale.initial_state(case.config), 0, [], False
        for index, each in enumerate(case.each_step()):
            gradient, before = round_to(case.gradient(each), "float32").astype(np.float64), state.scale
            try:
                state = loss_scale.advance(state, each.poison is not None, case.config)
            except loss_scale.FloorReachedError:
                aborts = True
            # These bounds are not taken from the observed scale, so each change adds its roundings.
            changes += state.scale != before
            scale = Interval.around(state.scale, state.scale * changes * SCALE_ROUNDINGS * FLOAT32.unit_roundoff)
            scale = Interval(1.0, FLOAT32.largest) if head["rule"] == "SCALE-CEILING" else scale
            slack = np.abs(gradient) * relative
            applied = None if each.poison is not None else each_bounds(gradient - slack, gradient + slack)
            steps.append(records.ScalerStep(index == case.resume_at, each_bits(gradient), applied, bounds(*scale)))
            if aborts:
                break
        yield records.ScalerVector(**head, steps=tuple(steps), aborts=aborts)


class _AlwaysWrong:
    """Every rate that a check looks at is then a mismatch, which holds what would have been acceptable."""

    def __init__(self, config: Any, *_: object):
        self.groups = 1 + len(config.other_peaks)

    def update(self) -> list[float]:
        return [math.nan] * self.groups

    def seek(self, step: int) -> None:
        pass


def _schedule() -> Iterator[records.ScheduleVector]:
    shape: Any
    for shape, takes in _SCHEDULE_FIELDS.items():
        domain = Domain(("peak", "start", "warmup", "other_peaks", *takes))
        subject = ScheduleSubject("reference", _AlwaysWrong, shape, seeks=True, domain=domain)
        stateless = ["SCHED-RESUME", "SCHED-RESUME-FROM-STEP", "SCHED-INTEGER-LITERAL"]
        for setting, case, head in each_edge(replace(subject, dtypes=("float32", "float64")), without=stateless):
            rates = tuple(
                records.Rate(int(wrong.facts["step"]), int(wrong.facts["group"]), bounds(*wrong.acceptable))
                for wrong in RULES[head["rule"]].check(setting, case)
                if isinstance(wrong.acceptable, Interval)
            )
            may_refuse = head["rule"] == "SCHED-EMPTY-PHASE" or case.config.peak == 0 < case.config.end
            if rates:
                yield records.ScheduleVector(**head, rates=rates, may_refuse=may_refuse)


def _noise_scale() -> Iterator[records.NoiseVector]:
    subject = taking_everything(NoiseScaleSubject("reference", never_called, takes_sizes=True))
    for setting, case, head in each_edge(subject):
        windows = []
        for window, accepted in zip(case.windows, acceptable_readings(setting, case), strict=True):
            groups = (
                records.NoiseGroup(each_bits(round_to(g.values, setting.dtype)), g.size, g.copies) for g in window
            )
            signal, noise, scale = (
                term and bounds(*term) for term in (accepted.signal, accepted.noise, accepted.scale)
            )
            windows.append(records.NoiseWindow(tuple(groups), accepted.window.status, signal, noise, scale))
        yield records.NoiseVector(**head, windows=tuple(windows))


def _training(subject: Any) -> Iterator[records.TrainingVector]:
    for setting, case, head in each_edge(taking_everything(subject)):
        batches = []
        for micro, expected in zip(case.each_batch(), expected_steps(setting, case), strict=True):
            state, average = expected.state, None
            if state.outcome == "updated" and state.average is not None:
                centre, slack = np.concatenate(state.average), state.updates * expected.slack
                average = each_bounds(centre - slack, centre + slack)
            gradient = [bits for leaf in case.gradient(micro, setting.dtype) for bits in each_bits(leaf)]
            change = each_bounds(expected.change - expected.slack, expected.change + expected.slack)
            batches.append(
                records.MicroBatch(tuple(gradient), micro.size, tuple(micro.flags), state.outcome, change, average)
            )
        first, last = case.leaf_dtypes(setting.dtype)
        weights = each_bits(np.full(3, case.start))
        yield records.TrainingVector(**head, weights=weights, dtypes=(first, first, last), batches=tuple(batches))
