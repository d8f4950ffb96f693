"""Runs a history through a scaler, and writes the same steps as source for a repro script."""

from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from stepspec.adapters import Scaler, Stepped
from stepspec.conformance.areas.loss_scale.case import PATTERN, ScalerCase, ScalerSetting, Steps
from stepspec.conformance.core.literals import array_literal, split_source, with_element
from stepspec.conformance.core.setting import LibraryRaised, expect_type, optional_method, required_method
from stepspec.conformance.core.trace_cache import cached_trace
from stepspec.conformance.util.errors import AdapterError
from stepspec.reference.clipping import dense
from stepspec.reference.formats import Array, DType
from stepspec.reference.loss_scale import initial_state
from stepspec.reference.rounding import round_to


@dataclass(frozen=True)
class Step:
    """One observed step. `number` counts from 1, and the weights are flat."""

    number: int
    gradient: Array
    poisoned: bool
    weights_before: Array
    weights: Array
    scale_before: float
    scale: float
    skipped: bool | None


@dataclass
class Trace:
    """The steps that were completed, and the exception that ended the history early, if one did."""

    steps: list[Step] = field(default_factory=list)
    error: LibraryRaised | None = None


def weight_dtype(setting: ScalerSetting) -> DType:
    return "float64" if setting.dtype == "float64" else "float32"


def observe(setting: ScalerSetting, case: ScalerCase) -> Trace:
    # Large models are not cached: they are seldom run twice, and their traces are large.
    return cached_trace(_run, setting, case) if case.layout is None else _run(setting, case)


def _run(setting: ScalerSetting, case: ScalerCase) -> Trace:
    trace = Trace()
    weights, scale = np.zeros_like(case.gradient(Steps())), initial_state(case.config).scale
    try:
        scaler = _build(setting, case, weights)
        for index, steps in enumerate(case.each_step()):
            if index == case.resume_at:
                saved = setting.call(optional_method(scaler, "save", "way to save its state"))
                scaler = _build(setting, case, weights)
                setting.call(optional_method(scaler, "load", "way to restore its state"), saved)
            gradient = round_to(case.gradient(steps), setting.dtype)
            returned = setting.call(
                required_method(scaler, "step"), [setting.put(leaf) for leaf in case.leaves(gradient)]
            )
            stepped = expect_type(returned, Stepped, "step")
            step = Step(
                index + 1,
                gradient.astype(np.float64),
                steps.poison is not None,
                weights,
                weights if setting.subject.tracks_only else _flat_weights(setting, case, stepped),
                scale,
                setting.get_number(stepped.scale, "the scale"),
                None if stepped.skipped is None else bool(setting.get_number(stepped.skipped, "the skip flag")),
            )
            trace.steps.append(step)
            weights, scale = step.weights, step.scale
    except LibraryRaised as error:
        trace.error = error
    return trace


def script(setting: ScalerSetting, case: ScalerCase, number: int, observed: str | None = None) -> list[str]:
    """Source lines that run the history up to step `number`, and leave its outcome in `result`."""
    zeros = _leaves_source(setting, case, None, weight_dtype(setting))
    lines = [f"scaler = SUBJECT(config, {zeros}, mode)"]
    history = case.each_step()[:number]
    cut = number if case.resume_at is None else min(case.resume_at, number)
    lines += _steps_source(setting, case, history[:cut])
    if cut < number:
        weights = "[weight * 1 for weight in result.weights]" if cut and not setting.subject.tracks_only else zeros
        lines += ["saved = scaler.save()", f"scaler = SUBJECT(config, {weights}, mode)", "scaler.load(saved)"]
        lines += _steps_source(setting, case, history[cut:])
    return [*lines, f"observed = {observed}"] if observed else lines


def weight_source(case: ScalerCase, position: int) -> str:
    leaves = case.leaves(np.arange(case.gradient(Steps()).size))
    leaf = next(index for index, positions in enumerate(leaves) if position in positions)
    element = ", ".join(map(str, np.argwhere(leaves[leaf] == position)[0]))
    return f"float(result.weights[{leaf}][{element}])" if element else f"float(result.weights[{leaf}])"


def _build(setting: ScalerSetting, case: ScalerCase, weights: Array) -> Scaler:
    tensors = [setting.put(leaf) for leaf in case.leaves(round_to(weights, weight_dtype(setting)))]
    return setting.call(setting.subject.build, case.config, tensors, setting.mode.name)


def _flat_weights(setting: ScalerSetting, case: ScalerCase, stepped: Stepped) -> Array:
    leaves = [dense(setting.get(leaf, "a weight")) for leaf in stepped.weights]
    if (shapes := tuple(leaf.shape for leaf in leaves)) != case.leaf_shapes:
        raise AdapterError(f"step must return weights of shapes {case.leaf_shapes}, not {shapes}"[:300])
    return np.concatenate([leaf.ravel() for leaf in leaves])


def _steps_source(setting: ScalerSetting, case: ScalerCase, history: list[Steps]) -> list[str]:
    period, lines = sum(steps.count for steps in case.history), []
    if len(history) > period:
        lines.append(f"for _ in range({len(history) // period}):")
        lines += [f"    {line}" for line in _steps_source(setting, case, history[:period])]
        history = history[: len(history) % period]
    for steps, alike in groupby(history):
        count, grads = len(list(alike)), _leaves_source(setting, case, steps, setting.dtype)
        lines.append(("" if count == 1 else f"for _ in range({count}): ") + f"result = scaler.step({grads})")
    return lines


def _leaves_source(setting: ScalerSetting, case: ScalerCase, steps: Steps | None, dtype: DType) -> str:
    """Source for the gradient of `steps`, or for zeros if `steps` is None."""
    framework = setting.subject.framework
    if case.layout is None:
        vector = np.zeros_like(case.gradient(Steps())) if steps is None else case.gradient(steps)
        return f"[{', '.join(framework.array_source(array_literal(leaf), dtype) for leaf in case.leaves(vector))}]"
    size = case.layout.size
    values = f"np.zeros({size})" if steps is None else f"{steps.size} * np.resize({list(PATTERN)}, {size})"
    if steps is not None and steps.poison is not None:
        values = with_element(values, (size,), steps.position, steps.poison)
    return split_source(framework, values, case.layout, dtype)
