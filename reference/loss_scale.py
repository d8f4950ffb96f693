"""Dynamic loss scaling, as `spec/loss-scale.md` defines it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from stepspec.reference.formats import FLOAT32, Array, DType
from stepspec.reference.parameters import ScalerConfig, ScalerVariant, require
from stepspec.reference.rounding import round_to

_DEFAULT = ScalerVariant()


class FloorReachedError(ArithmeticError):
    """The scaler ends the run: it had to back off from its floor under `at_floor="abort"`, or to its abort scale."""


@dataclass(frozen=True)
class ScalerState:
    """All that a scaler remembers. Saving and restoring is copying these numbers.

    The last two serve `overflow_fraction` alone, and stay at zero without one.
    """

    scale: float
    finite_steps: int = 0
    overflows: int = 0
    steps_since_change: int = 0
    overflows_since_backoff: int = 0


def initial_state(config: ScalerConfig) -> ScalerState:
    scale = _stored(config.initial_scale)
    require(FLOAT32.smallest_normal <= scale <= FLOAT32.largest, "initial_scale", scale, "a normal float32")
    return ScalerState(scale)


def floor_of(config: ScalerConfig, variant: ScalerVariant = _DEFAULT) -> float:
    """The configured floor, or else the default one; never so low that its reciprocal overflows."""
    floor = config.floor or min(variant.default_floor or 0.0, config.initial_scale)
    return max(_stored(floor), FLOAT32.smallest_normal)


def advance(state: ScalerState, overflow: bool, config: ScalerConfig, variant: ScalerVariant = _DEFAULT) -> ScalerState:
    """The state after a step that overflowed, or did not."""
    if config.overflow_fraction:
        steps, overflows = state.steps_since_change + 1, state.overflows_since_backoff + overflow
        state = replace(state, steps_since_change=steps, overflows_since_backoff=overflows)
    return _after_overflow(state, config, variant) if overflow else _after_finite(state, config, variant)


def unscale(scaled_grads: Iterable[Array], scale: float, dtype: DType = "float32") -> list[Array] | None:
    """The true gradients in the weights' `dtype`, or None if any element is not finite and the step is skipped."""
    with np.errstate(over="ignore", under="ignore"):
        grads = [round_to(np.asarray(leaf, dtype=np.float64) / scale, dtype) for leaf in scaled_grads]
    return grads if all(np.isfinite(leaf.astype(np.float64)).all() for leaf in grads) else None


def step(
    state: ScalerState,
    scaled_grads: Iterable[Array],
    config: ScalerConfig,
    variant: ScalerVariant = _DEFAULT,
    dtype: DType = "float32",
) -> tuple[list[Array] | None, ScalerState]:
    """The gradients to apply (None to skip) and the next state. The scale changes only after it has unscaled."""
    grads = unscale(scaled_grads, state.scale, dtype)
    return grads, advance(state, grads is None, config, variant)


def _after_overflow(state: ScalerState, config: ScalerConfig, variant: ScalerVariant) -> ScalerState:
    state = replace(state, finite_steps=0, overflows=state.overflows + 1)
    rare = (
        config.overflow_fraction and state.overflows_since_backoff / state.steps_since_change < config.overflow_fraction
    )
    if rare or state.overflows < config.hysteresis:
        return state
    floor = floor_of(config, variant)
    if variant.at_floor == "abort" and state.scale <= floor:
        raise FloorReachedError(f"the gradients overflow at the lowest loss scale, {floor}")
    scale = max(_stored(state.scale * config.backoff_factor), floor)
    if scale <= (lowest := config.abort_scale or variant.default_abort_scale or 0.0):
        raise FloorReachedError(f"the loss scale has fallen to the abort scale, {lowest}")
    return ScalerState(scale, 0, 0 if variant.hysteresis == "consecutive" else state.overflows)


def _after_finite(state: ScalerState, config: ScalerConfig, variant: ScalerVariant) -> ScalerState:
    finite_steps = state.finite_steps + 1
    if finite_steps < config.growth_interval:
        overflows = state.overflows if variant.hysteresis == "budget" else 0
        return replace(state, finite_steps=finite_steps, overflows=overflows)
    grown = _stored(min(state.scale * config.growth_factor, config.ceiling or np.inf))
    if grown > FLOAT32.largest:
        grown = state.scale if variant.at_top == "hold" else FLOAT32.largest
    return ScalerState(grown, overflows_since_backoff=state.overflows_since_backoff)


def _stored(scale: float) -> float:
    return float(round_to(scale, "float32"))
