"""The checks of a training loop. Each follows the reference micro-batch by micro-batch, to the first departure."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from stepspec.conformance.areas.training.case import TrainCase, TrainSetting
from stepspec.conformance.areas.training.observe import Seen, Trace, element_source, observe, script
from stepspec.conformance.areas.training.tolerance import Expected, expected_steps, master_slack
from stepspec.conformance.core.mismatch import Facts, Interval, Mismatch, compare, outliers, raised
from stepspec.conformance.util.errors import AdapterError
from stepspec.reference.formats import Array

FACTS = (
    "batch", "accumulate", "overflows", "first_overflow", "momentum", "adamw", "largest", "clips",
    "waiting", "absent", "growth_interval", "loss_scale", "optimizers",
)  # fmt: skip


@dataclass(frozen=True)
class _Moment:
    """One micro-batch. `overflowed` says that a NaN has been let through, and the weights not yet reloaded."""

    setting: TrainSetting
    case: TrainCase
    index: int
    before: Array
    seen: Seen
    expected: Expected
    overflowed: bool

    def array(self, name: str, observed: Array, centre: Array, slack: Array) -> Iterator[Mismatch]:
        for (at,) in outliers(observed, centre - slack, centre + slack):
            what, acceptable = f"element {at} of the {name}", Interval.around(centre[at], slack[at])
            yield from self.number(what, observed[at], acceptable, element_source(name, at, self.case.layout))

    def average(self, centre: Array, slack: Array) -> Iterator[Mismatch]:
        if self.seen.average is None:
            raise AdapterError("the subject takes `average`, but its Progress has none")
        return self.array("average", self.seen.average, centre, slack)

    def number(self, what: str, observed: float, acceptable: Interval, source: str) -> Iterator[Mismatch]:
        if not acceptable.holds(observed):
            details = _facts(self.case, self.index), partial(script, self.setting, self.case, self.index, source)
            yield from compare(f"{what} after micro-batch {self.index + 1}", observed, acceptable, *details)

    def reported(self, name: str, *either: float) -> Iterator[Mismatch]:
        acceptable = Interval(min(either), max(either))
        return self.number(f"the reported {name}", self.seen.numbers[name], acceptable, f"float(result.{name})")


def weights(setting: TrainSetting, case: TrainCase) -> Iterator[Mismatch]:
    return _follow(setting, case, _weights)


def updates(setting: TrainSetting, case: TrainCase) -> Iterator[Mismatch]:
    return _follow(
        setting, case, lambda moment: _weights(moment) if moment.expected.state.outcome != "waiting" else iter(())
    )


def mid_window(setting: TrainSetting, case: TrainCase) -> Iterator[Mismatch]:
    return _follow(
        setting, case, lambda moment: _weights(moment) if moment.expected.state.outcome == "waiting" else iter(())
    )


def single(setting: TrainSetting, case: TrainCase) -> Iterator[Mismatch]:
    return _follow(setting, case, _weights, may_refuse=True)


def average(setting: TrainSetting, case: TrainCase) -> Iterator[Mismatch]:
    return _follow(setting, case, _average, may_refuse=case.config.accumulate == 1)


def weights_and_average(setting: TrainSetting, case: TrainCase) -> Iterator[Mismatch]:
    return _follow(setting, case, lambda moment: chain(_weights(moment), _average(moment)))


def masters(setting: TrainSetting, case: TrainCase) -> Iterator[Mismatch]:
    def compare_sum(moment: _Moment) -> Iterator[Mismatch]:
        state = moment.expected.state
        slack = master_slack(setting, case, state)
        return moment.array("weights", moment.seen.weights, np.concatenate(state.weights), slack)

    return _follow(setting, case, compare_sum)


def resume(setting: TrainSetting, case: TrainCase) -> Iterator[Mismatch]:
    whole = observe(setting, replace(case, history=tuple(replace(micro, resume=False) for micro in case.history)))

    def compare_runs(moment: _Moment) -> Iterator[Mismatch]:
        yield from _as_in(whole, moment.index, moment, exactly=True)
        for seen in whole.each[moment.index :][:1]:
            if moment.expected.state.outcome == "updated" and seen.average is not None:
                yield from moment.average(seen.average, np.zeros_like(seen.average))

    return _follow(setting, case, compare_runs)


def no_trace(setting: TrainSetting, case: TrainCase) -> Iterator[Mismatch]:
    clean = observe(setting, replace(case, history=tuple(micro for micro in case.history if micro.poison is None)))

    def compare_runs(moment: _Moment) -> Iterator[Mismatch]:
        state = moment.expected.state
        return _weights(moment) if state.outcome == "skipped" else _as_in(clean, state.updates - 1, moment)

    return _follow(setting, case, compare_runs)


def skip_reported(setting: TrainSetting, case: TrainCase) -> Iterator[Mismatch]:
    def compare_flag(moment: _Moment) -> Iterator[Mismatch]:
        if (outcome := moment.expected.state.outcome) != "waiting":
            yield from (
                replace(wrong, symptom="wrong-flag") for wrong in moment.reported("skipped", outcome == "skipped")
            )

    return _follow(setting, case, compare_flag)


def counter(setting: TrainSetting, case: TrainCase) -> Iterator[Mismatch]:
    counts = setting.subject.variant.counter
    return _follow(setting, case, lambda moment: moment.reported("counter", getattr(moment.expected.state, counts)))


def shared_scaler(setting: TrainSetting, case: TrainCase) -> Iterator[Mismatch]:
    batches, scales = case.each_batch(), [case.config.loss_scale]

    def compare_scale(moment: _Moment) -> Iterator[Mismatch]:
        yield from _weights(moment)
        if "scale" in setting.subject.reports and (before := scales[-1]) is not None:
            scales.append(moment.seen.numbers["scale"])
            micro = batches[moment.index]
            # A loop may adjust the scale once for each optimizer.
            if micro.poison is not None:
                yield from moment.reported("scale", before / 2, before / (4 if micro.position is None else 2))
            elif case.config.growth_interval > 2 * len(batches):
                yield from moment.reported("scale", before)

    return _follow(setting, case, compare_scale)


def _weights(moment: _Moment) -> Iterator[Mismatch]:
    """Each update is taken from the weights that were observed before it, so that rounding does not add up."""
    if not moment.overflowed:
        yield from moment.array(
            "weights", moment.seen.weights, moment.before + moment.expected.change, moment.expected.slack
        )


def _average(moment: _Moment) -> Iterator[Mismatch]:
    state = moment.expected.state
    if state.outcome == "updated" and state.average is not None:
        yield from moment.average(np.concatenate(state.average), state.updates * moment.expected.slack)


def _as_in(other: Trace, index: int, moment: _Moment, exactly: bool = False) -> Iterator[Mismatch]:
    """Against another run of the same subject, so that what is wrong in both is left to the other rules."""
    slack = moment.expected.slack * (0 if exactly else moment.expected.state.updates)
    for seen in other.each[index:][:1]:
        if np.isfinite(seen.weights).all():
            yield from moment.array("weights", moment.seen.weights, seen.weights, slack)


def _follow(
    setting: TrainSetting, case: TrainCase, judge: Callable[[_Moment], Iterator[Mismatch]], may_refuse: bool = False
) -> Iterator[Mismatch]:
    trace, overflowed = observe(setting, case), False
    before = np.concatenate([leaf.astype(np.float64) for leaf in case.first_weights(setting.dtype)])
    steps = zip(case.each_batch(), trace.each, expected_steps(setting, case), strict=False)
    for index, (micro, seen, expected) in enumerate(steps):
        if micro.zero_weights:
            before, overflowed = np.zeros_like(before), False
        overflowed = overflowed or (micro.poison is not None and setting.subject.variant.overflow == "propagate")
        if mismatches := list(judge(_Moment(setting, case, index, before, seen, expected, overflowed))):
            yield from mismatches
            return
        before = seen.weights
    if trace.error is not None and not (may_refuse and not trace.each and setting.rejected(trace.error)):
        index = len(trace.each)
        yield raised(
            trace.error, f"micro-batch {index + 1}", _facts(case, index), partial(script, setting, case, index)
        )


def _facts(case: TrainCase, index: int) -> Facts:
    batches = case.each_batch()[: index + 1]
    overflows = [number for number, micro in enumerate(batches, 1) if micro.poison is not None]
    return {
        "batch": index + 1,
        "accumulate": case.config.accumulate,
        "overflows": len(overflows),
        "first_overflow": min(overflows, default=0),
        "momentum": case.config.optimizer == "momentum",
        "adamw": case.config.optimizer == "adamw",
        "largest": max(abs(micro.times) for micro in batches),
        "clips": case.config.clip_norm is not None,
        "waiting": (index + 1) % case.config.accumulate,
        "absent": batches[-1].absent,
        "growth_interval": case.config.growth_interval,
        "loss_scale": case.config.loss_scale or 1.0,
        "optimizers": case.config.optimizers,
    }
