"""The whole training step of one optimizer, as `spec/step.md` defines it.

It takes true gradients and works in float64: the loss scale has no part in it, because no update may depend on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from stepspec.reference.accumulation import big_batch
from stepspec.reference.clipping import clip_by_global_norm
from stepspec.reference.formats import Array
from stepspec.reference.parameters import StepConfig, StepVariant

_DEFAULT = StepVariant()


@dataclass(frozen=True)
class StepState:
    """`outcome` says what became of the last micro-batch, and `window` holds those that wait, with their sizes."""

    weights: tuple[Array, ...]
    first_moments: tuple[Array, ...]
    second_moments: tuple[Array, ...]
    average: tuple[Array, ...] | None = None
    window: tuple[tuple[tuple[Array, ...], int], ...] = ()
    updates: int = 0
    attempts: int = 0
    micro_batches: int = 0
    outcome: Literal["waiting", "updated", "skipped"] = "waiting"


def initial_state(weights: Sequence[Array]) -> StepState:
    wide = _widened(weights)
    zeros = tuple(np.zeros_like(weight) for weight in wide)
    return StepState(wide, zeros, zeros)


def feed(
    state: StepState,
    grads: Sequence[Array],
    config: StepConfig,
    variant: StepVariant = _DEFAULT,
    size: int = 1,
    last: bool = False,
) -> StepState:
    """The state after one more micro-batch. `last` says that the data ends with it.

    One that the loop leaves out has a zero gradient, and the size 0 if it is not counted.
    """
    grads = _widened(grads)
    if variant.overflow == "drop-micro-batch" and not _finite(grads):
        return replace(state, attempts=state.attempts + 1, outcome="skipped")
    state = replace(state, window=(*state.window, (grads, size)), micro_batches=state.micro_batches + 1)
    if len(state.window) < config.accumulate and not (last and variant.short_window == "flush"):
        return replace(state, outcome="waiting")
    if not any(size for _, size in state.window):
        return replace(state, window=(), attempts=state.attempts + 1, outcome="skipped")
    total = big_batch(*zip(*state.window, strict=True))
    if variant.reduction == "sum":
        total = [leaf * sum(size > 0 for _, size in state.window) for leaf in total]
    if variant.overflow == "propagate" or _finite(total):
        state = _update(state, total, config, variant)
    else:
        state = replace(state, outcome="skipped")
    return replace(state, window=(), attempts=state.attempts + 1)


def _update(state: StepState, grads: list[Array], config: StepConfig, variant: StepVariant) -> StepState:
    """Clipping, the schedule, the optimizer and the average: each once."""
    if config.clip_norm is not None:
        grads = [leaf for leaf in clip_by_global_norm(grads, config.clip_norm) if leaf is not None]
    clocks = {"updates": state.updates, "attempts": state.attempts, "micro-batches": state.micro_batches - 1}
    rate = config.rate * config.rate_factor ** clocks[variant.schedule_clock]
    with np.errstate(invalid="ignore"):
        leaves = zip(state.weights, grads, state.first_moments, state.second_moments, strict=True)
        weights, first, second = zip(
            *(_optimize(*leaf, rate, state.updates + 1, config) for leaf in leaves), strict=True
        )
    average = None
    if config.average is not None:
        pairs = zip(state.average or weights, weights, strict=True)
        average = tuple(config.average * old + (1 - config.average) * new for old, new in pairs)
    return StepState(
        weights, first, second, average, (), state.updates + 1, state.attempts, state.micro_batches, "updated"
    )


def _optimize(
    weight: Array, grad: Array, first: Array, second: Array, rate: float, count: int, config: StepConfig
) -> tuple[Array, Array, Array]:
    if config.optimizer == "sgd":
        return weight - rate * grad, first, second
    if config.optimizer == "momentum":
        first = config.momentum * first + grad
        return weight - rate * first, first, second
    first = config.momentum * first + (1 - config.momentum) * grad
    second = config.second_momentum * second + (1 - config.second_momentum) * grad**2
    root = np.sqrt(second / (1 - config.second_momentum**count))
    direction = first / (1 - config.momentum**count) / (root + config.eps)
    return weight - rate * (direction + config.weight_decay * weight), first, second


def _widened(leaves: Sequence[Array]) -> tuple[Array, ...]:
    return tuple(np.asarray(leaf, dtype=np.float64) for leaf in leaves)


def _finite(leaves: Sequence[Array]) -> bool:
    return all(np.isfinite(leaf).all() for leaf in leaves)
