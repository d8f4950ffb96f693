"""Finds where one subject first departs from the reference on one configuration. This runs in the worker."""

import math
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from stepspec.adapters import ScheduleVariant, Unsupported
from stepspec.conformance.areas.loss_scale import observe as scalers
from stepspec.conformance.areas.loss_scale.case import ScalerCase, finite
from stepspec.conformance.areas.loss_scale.tolerance import acceptable_scale, acceptable_weights
from stepspec.conformance.areas.schedule import observe as schedules
from stepspec.conformance.areas.schedule.case import ScheduleCase, fit, horizon, jumps, steps_inside
from stepspec.conformance.areas.schedule.tolerance import acceptable_rate
from stepspec.conformance.core.mismatch import outliers
from stepspec.conformance.core.profiles import PROFILES
from stepspec.conformance.core.setting import Setting, absent_api
from stepspec.conformance.tools.compare.calls import Call
from stepspec.conformance.util.errors import AdapterError
from stepspec.conformance.util.text import number
from stepspec.reference import loss_scale
from stepspec.reference.schedule import learning_rate

LONGEST_STEPPED_RUN = 200_000
# Longer runs are compared at about this many steps, and then more closely before the first that differs.
SAMPLED_STEPS = 400
STEPS_PAST_THE_END = 3


@dataclass(frozen=True)
class Answer:
    """`step` is where it first departs: a schedule counts from 0, and a scaler from 1."""

    subject: str
    outcome: Literal["agrees", "departs", "cannot", "other-shape", "error"]
    text: str = ""
    step: int | None = None
    mode: str = ""
    call: tuple[str, ...] = ()


def answer(subject: Any, case: Any, device: str) -> Answer:
    # Training is compiled wherever it can be.
    mode = next((mode for mode in reversed(subject.modes) if mode.compiled), subject.modes[0])
    wide = subject.area == "schedule" and "float64" in subject.dtypes
    dtype = "float64" if wide else "float32" if "float32" in subject.dtypes else subject.dtypes[0]
    setting = Setting(subject, dtype, mode, PROFILES["default"], device)  # type: ignore[arg-type]
    call = Call(subject.name.partition(":")[0].rpartition(".")[2])
    try:
        if reason := absent_api(subject):
            raise Unsupported(reason)
        with subject.framework.session(device, dtype):
            found = (_schedule if subject.area == "schedule" else _scaler)(setting, case, call)
    except Unsupported as error:
        return Answer(subject.name, "cannot", str(error))
    except AdapterError as error:
        return Answer(subject.name, "error", str(error))
    return replace(found, mode=mode.name, call=tuple(call.lines))


def _schedule(setting: Setting[Any], case: ScheduleCase, call: Call) -> Answer:
    subject, config = setting.subject, case.config
    shapes = {config.shape, subject.shape}
    if len(shapes) > 1 and not (shapes == {"linear", "polynomial"} and config.power == 1):
        return Answer(subject.name, "other-shape")
    case = ScheduleCase(replace(config, shape=subject.shape))
    _require_same(case.config, getattr(fit(setting, case), "config", None))
    with call.watching():
        schedules.observe(setting, case, [0])
    end = horizon(config) + max(STEPS_PAST_THE_END, config.decay // 10)
    last = end if subject.seeks else min(end, LONGEST_STEPPED_RUN)
    landmarks = {*steps_inside(config), *jumps(config, 24), *range(horizon(config), end + 1)[:STEPS_PAST_THE_END]}
    steps = sorted({*_spread(0, last), *(step for step in landmarks if step <= last)})
    return _first_departure(setting, case, steps) or Answer(subject.name, "agrees", f"through step {last}")


def _first_departure(setting: Setting[Any], case: ScheduleCase, steps: list[int]) -> Answer | None:
    # The subject's conventions are what a port trips over, so only its rounding is allowed for.
    variant = ScheduleVariant(evaluation=setting.subject.variant.evaluation)
    plain = replace(setting, subject=replace(setting.subject, variant=variant))
    rates, name = schedules.observe(setting, case, steps), setting.subject.name
    for earlier, step in pairwise([steps[0] - 1, *rates.at]):
        if not acceptable_rate(plain, case.config, step).holds(rate := rates.at[step][0]):
            if step > earlier + 1:
                return _first_departure(setting, case, _spread(earlier + 1, step))
            expected = learning_rate(case.config, step)
            declared = ", by its declared convention" * acceptable_rate(setting, case.config, step).holds(rate)
            return Answer(name, "departs", f"the rate is {number(rate)}, not {number(expected)}{declared}", step)
    if rates.error is None:
        return None
    if rates.failed_at is None and setting.rejected(rates.error):
        raise Unsupported(f"it refuses: {rates.error}")
    return Answer(name, "departs", f"it raises {rates.error}", rates.failed_at or 0)


def _spread(first: int, last: int) -> list[int]:
    return [*range(first, last, max(1, (last - first) // SAMPLED_STEPS)), last]


def _scaler(setting: Setting[Any], case: ScalerCase, call: Call) -> Answer:
    subject, config = setting.subject, case.config
    _require_same(config, subject.domain.fit(config))
    with call.watching():
        scalers.observe(setting, replace(case, history=(finite(),)))
    trace, state = scalers.observe(setting, case), loss_scale.initial_state(config)
    for index, steps in enumerate(case.each_step()):
        scale, ends = state.scale, True
        with suppress(loss_scale.FloorReachedError):
            state, ends = loss_scale.advance(state, steps.poison is not None, config), False
        if index == len(trace.steps):
            if ends:
                return Answer(subject.name, "agrees", f"both end the run at step {index + 1}")
            if not index and trace.error and setting.rejected(trace.error):
                raise Unsupported(f"it refuses: {trace.error}")
            return Answer(subject.name, "departs", f"it raises {trace.error}", index + 1)
        step = trace.steps[index]
        if ends:
            return Answer(subject.name, "departs", f"it goes on from the scale {number(scale)}", step.number)
        if wrong := _wrong_in(setting, step, state.scale):
            return Answer(subject.name, "departs", wrong, step.number)
        # Rounding is not left to add up.
        state = replace(state, scale=step.scale)
    return Answer(subject.name, "agrees", f"through step {len(trace.steps)}")


def _wrong_in(setting: Setting[Any], step: scalers.Step, scale: float) -> str | None:
    kind = "an overflow" if step.poisoned else "a finite step"
    if not acceptable_scale(scale).holds(step.scale):
        return f"after {kind} the scale is {number(step.scale)}, not {number(scale)}"
    low, high = (step.weights_before,) * 2 if step.poisoned else acceptable_weights(setting, step, False)
    if not setting.subject.tracks_only:
        for (at,) in outliers(step.weights, low, high):
            return f"after {kind} a weight is {number(step.weights[at])}, not {number(np.mean([low[at], high[at]]))}"
    return None


def _require_same(wanted: Any, fitted: Any) -> None:
    if fitted is None:
        raise Unsupported("the configuration lies outside its domain")
    pairs = [(field.name, getattr(wanted, field.name), getattr(fitted, field.name)) for field in fields(wanted)]
    changed = [
        f"{name} would be {_shown(near)}, not {_shown(given)}"
        for name, given, near in pairs
        if given != near and not (isinstance(given, float) and isinstance(near, float) and math.isclose(given, near))
    ]
    if changed:
        raise Unsupported("; ".join(changed))


def _shown(value: object) -> str:
    return number(value) if isinstance(value, float) else repr(value)
