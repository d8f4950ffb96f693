"""What the reference says of each micro-batch, and the tolerance that `spec/accumulation.md` derives."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from stepspec.conformance.areas.training.case import PATTERN, TrainCase, TrainSetting
from stepspec.reference import step as reference
from stepspec.reference.formats import FLOAT32, Array

MOST_ORDINARY_MICRO_BATCHES = 4
STORED_ROUNDINGS = 6
WORKING_ROUNDINGS = 24
CLIPPING_EPS = 1e-6


@dataclass(frozen=True)
class Expected:
    """The reference's result for one micro-batch.

    `states` has an item for each optimizer. The arrays are flat, and `change` is NaN where a NaN was applied.
    """

    states: tuple[reference.StepState, ...]
    change: Array
    slack: Array

    @property
    def state(self) -> reference.StepState:
        return self.states[0]


def expected_steps(setting: TrainSetting, case: TrainCase) -> Iterator[Expected]:
    """Yield the reference's result for each micro-batch. Optimizers share only the scaler, so each runs separately."""
    shares = [slice(None)] if case.config.optimizers == 1 else [slice(0, 1), slice(1, 2)]
    states = [reference.initial_state(case.first_weights(setting.dtype)[share]) for share in shares]
    batches = case.each_batch()
    for index, micro in enumerate(batches):
        if micro.zero_weights:
            states = [replace(state, weights=tuple(map(np.zeros_like, state.weights))) for state in states]
        before, grads = _weights(states), case.gradient(micro, setting.dtype)
        size = 0 if micro.absent and setting.subject.variant.absent_batch == "uncounted" else micro.size
        states = [
            reference.feed(state, grads[share], case.config, setting.subject.variant, size, index == len(batches) - 1)
            for state, share in zip(states, shares, strict=True)
        ]
        with np.errstate(invalid="ignore"):
            change = _weights(states) - before
            yield Expected(tuple(states), change, _slack(setting, case, change, _weights(states)))


def master_slack(setting: TrainSetting, case: TrainCase, state: reference.StepState) -> Array:
    """The tolerance for weights that are rounded copies of float32 master weights, over the whole run so far."""
    weights = np.concatenate(state.weights)
    unit, working = setting.format.unit_roundoff, state.updates * WORKING_ROUNDINGS * FLOAT32.unit_roundoff
    moved = np.abs(weights - case.start) * (MOST_ORDINARY_MICRO_BATCHES + STORED_ROUNDINGS) * unit
    return np.asarray(np.abs(weights) * (unit + working) + moved)


def _slack(setting: TrainSetting, case: TrainCase, change: Array, weights: Array) -> Array:
    working, count = FLOAT32.unit_roundoff, case.config.accumulate
    unit: float | Array = setting.format.unit_roundoff
    if case.mixed:
        unit = np.where(np.arange(change.size) < change.size - case.layout.last, unit, working)
    relative = (min(count, MOST_ORDINARY_MICRO_BATCHES) + STORED_ROUNDINGS) * unit + (
        count + WORKING_ROUNDINGS
    ) * working
    if case.config.clip_norm is not None:
        relative += CLIPPING_EPS + (case.layout.size - len(PATTERN)) * working / 2
    slack = np.abs(change) * relative + np.abs(weights) * (2 * unit + WORKING_ROUNDINGS * working)
    return np.where(change == 0, 0.0, slack)


def _weights(states: list[reference.StepState]) -> Array:
    return np.concatenate([leaf for state in states for leaf in state.weights])
