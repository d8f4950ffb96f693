"""Where a schedule first departs from the reference, for `stepspec compare schedule`."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

from stepspec.adapters import ScheduleVariant, Unsupported
from stepspec.conformance.areas.schedule.case import ScheduleCase, fit, horizon, jumps, steps_inside
from stepspec.conformance.areas.schedule.coverage import LONGEST_STEPPED_RUN
from stepspec.conformance.areas.schedule.observe import observe
from stepspec.conformance.areas.schedule.tolerance import acceptable_rate
from stepspec.conformance.core.comparison import CallRecorder, Comparison, require_same
from stepspec.conformance.core.setting import Setting
from stepspec.conformance.util.text import number
from stepspec.reference.schedule import learning_rate

# Longer runs are compared at about this many steps, and then more closely before the first that differs.
SAMPLED_STEPS = 400
STEPS_PAST_THE_END = 3


def compare(setting: Setting[Any], case: ScheduleCase, call_recorder: CallRecorder) -> Comparison:
    subject, config = setting.subject, case.config
    shapes = {config.shape, subject.shape}
    if len(shapes) > 1 and not (shapes == {"linear", "polynomial"} and config.power == 1):
        return Comparison(subject.name, "other-shape")
    case = ScheduleCase(replace(config, shape=subject.shape))
    require_same(case.config, getattr(fit(setting, case), "config", None))
    with call_recorder:
        observe(setting, case, [0])
    end = horizon(config) + max(STEPS_PAST_THE_END, config.decay // 10)
    last = end if subject.seeks else min(end, LONGEST_STEPPED_RUN)
    key_steps = {*steps_inside(config), *jumps(config, 24), *range(horizon(config), end + 1)[:STEPS_PAST_THE_END]}
    steps = sorted({*_spread(0, last), *(step for step in key_steps if step <= last)})
    return _first_departure(setting, case, steps) or Comparison(subject.name, "agrees", f"through step {last}")


def _first_departure(setting: Setting[Any], case: ScheduleCase, steps: list[int]) -> Comparison | None:
    # Compare with the reference's conventions, since those differences are what breaks a port. Allow only for the
    # subject's rounding.
    variant = ScheduleVariant(evaluation=setting.subject.variant.evaluation)
    plain = replace(setting, subject=replace(setting.subject, variant=variant))
    rates, name = observe(setting, case, steps), setting.subject.name
    for earlier, step in pairwise([steps[0] - 1, *rates.at]):
        if not acceptable_rate(plain, case.config, step).holds(rate := rates.at[step][0]):
            if step > earlier + 1:
                return _first_departure(setting, case, _spread(earlier + 1, step))
            expected = learning_rate(case.config, step)
            declared = ", by its declared convention" * acceptable_rate(setting, case.config, step).holds(rate)
            return Comparison(name, "departs", f"the rate is {number(rate)}, not {number(expected)}{declared}", step)
    if rates.error is None:
        return None
    if rates.failed_at is None and setting.rejected(rates.error):
        raise Unsupported(f"it refuses: {rates.error}")
    return Comparison(name, "departs", f"it raises {rates.error}", rates.failed_at or 0)


def _spread(first: int, last: int) -> list[int]:
    return [*range(first, last, max(1, (last - first) // SAMPLED_STEPS)), last]
