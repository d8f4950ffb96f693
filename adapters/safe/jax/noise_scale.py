"""The drop-in noise-scale meter. Replicas are an axis of `vmap`."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

from stepspec.adapters import JAX, Domain, MicroBatch, Mode, NoiseConfig, NoiseScaleSubject, Reading, reuse
from stepspec.safe import jax as safe


@reuse
def functions(config: NoiseConfig, mode: str) -> tuple[Any, Any, Any]:
    meter = safe.NoiseScaleMeter(config.decay, "replicas" if config.replicas > 1 else None)
    init, add, finish = (
        jax.vmap(each, axis_name="replicas") if config.replicas > 1 else each
        for each in (meter.init, meter.add, meter.finish)
    )
    return (init, jax.jit(add, donate_argnums=0), jax.jit(finish, donate_argnums=0)) if mode == "jit" else (init, add, finish)


def side_by_side(window: list[MicroBatch], replicas: int) -> list[Any]:
    turns = (window[first : first + replicas] for first in range(0, len(window), replicas))
    return [jax.tree_util.tree_map(lambda *leaves: jnp.array(leaves), *turn) for turn in turns]


def measure(config: NoiseConfig, windows: list[list[MicroBatch]], mode: str) -> Iterator[Reading]:
    init, add, finish = functions(config, mode)
    if config.replicas > 1:
        windows = [side_by_side(window, config.replicas) for window in windows]
    state = init(windows[0][0].grads)
    for window in windows:
        for batch in window:
            state = add(state, batch.grads, batch.size)
        reading, state = finish(state)[1:]
        if config.replicas > 1:
            reading = jax.tree_util.tree_map(lambda each: each[-1], reading)
        yield Reading(reading.scale, reading.signal, reading.noise, reading.status)


SUBJECTS = [
    NoiseScaleSubject(
        "stepspec.safe.jax.NoiseScaleMeter",
        measure,
        takes_sizes=True,
        framework=JAX,
        modes=(Mode("eager", effort=0.2), Mode("jit", compiled=True, effort=0.3)),
        domain=Domain(takes=("decay", "replicas")),
    )
]
