"""A failing history's scales, beside the reference's."""

from dataclasses import replace

from stepspec.conformance.areas.loss_scale.case import ScalerCase, ScalerSetting
from stepspec.conformance.areas.loss_scale.observe import observe
from stepspec.conformance.core.mismatch import Facts
from stepspec.conformance.core.results import Plot
from stepspec.reference import loss_scale as reference
from stepspec.reference.formats import FLOAT32

MOST_POINTS = 240


def plot(setting: ScalerSetting, case: ScalerCase, rule: str, facts: Facts) -> Plot:
    config = replace(case.config, abort_scale=None)
    variant = replace(setting.subject.variant, at_floor="skip", default_abort_scale=None)
    states = [reference.initial_state(config)]
    for steps in case.each_step():
        states.append(reference.advance(states[-1], steps.poison is not None, config, variant))
    expected = [state.scale for state in states]
    observed = [expected[0], *(step.scale for step in observe(setting, case).steps)]
    differing = (
        step
        for step, scale in enumerate(observed)
        # Each step may round the scale anew, by the four roundings that the specification allows.
        if not abs(scale - expected[step]) <= expected[step] * 4 * step * FLOAT32.unit_roundoff
    )
    first = min(next(differing, len(expected)), int(facts["step"]))
    shown = sorted({*range(0, len(expected), -(-len(expected) // MOST_POINTS)), first - 1, first, len(expected) - 1})
    return Plot(
        "loss scale",
        tuple(shown),
        tuple(observed[step] for step in shown if step < len(observed)),
        tuple(expected[step] for step in shown),
        first,
    )
