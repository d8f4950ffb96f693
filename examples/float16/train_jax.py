"""Trains in float16 through a burst of overflows, with the drop-ins and then with flax's scaler."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from common import HELD_OUT, HIDDEN, MICRO_BATCH, PEAK, STEPS, WARMUP, History, show, windows
from flax.training.dynamic_scale import DynamicScale

from stepspec.safe.jax import NoiseScaleMeter, clip_by_global_norm, warmup_decay, with_loss_scale

ADAMW = optax.chain(clip_by_global_norm(1.0), optax.adamw(warmup_decay(PEAK, WARMUP, STEPS - WARMUP, end=PEAK / 10)))
OPTIMIZER, METER = with_loss_scale(ADAMW), NoiseScaleMeter(decay=0.95)


def logits_of(params: Any, pixels: Any) -> Any:
    first, second, pixels = (each.astype(jnp.float16) for each in (*params, pixels))
    return (jax.nn.gelu(pixels @ first) @ second).astype(jnp.float32)


def loss_of(params: Any, pixels: Any, labels: Any, scale: Any = 1.0) -> Any:
    return optax.softmax_cross_entropy_with_integer_labels(logits_of(params, pixels), labels).mean() * scale


@jax.jit
def safe_step(params: Any, state: Any, window: Any) -> Any:
    scaled, measured = state
    for pixels, labels in window:
        measured = METER.add(measured, jax.grad(loss_of)(params, pixels, labels, scaled.scale), MICRO_BATCH)
    grads, reading, measured = METER.finish(measured, scaled.scale)
    updates, scaled = OPTIMIZER.update(grads, scaled, params)
    return optax.apply_updates(params, updates), (scaled, measured), reading.scale


@jax.jit
def flax_step(params: Any, state: Any, window: Any) -> Any:
    scaler, moments = state
    scaler, finite, _, grads = scaler.value_and_grad(loss_of)(params, *map(jnp.concatenate, zip(*window, strict=True)))
    updates, new_moments = ADAMW.update(grads, moments, params)
    updated = optax.apply_updates(params, updates), new_moments
    params, moments = jax.tree.map(lambda new, old: jnp.where(finite, new, old), updated, (params, moments))
    return params, (scaler, moments), jnp.nan


def train(step: Callable[..., Any], init: Callable[[Any], Any]) -> History:
    random, history = np.random.default_rng(0), History()
    params = [jnp.array(random.normal(0, 0.125, shape), jnp.float32) for shape in [(64, HIDDEN), (HIDDEN, 10)]]
    state, predict = init(params), jax.jit(logits_of)
    for window in windows():
        params, state, noise_scale = step(params, state, window)
        history.accuracy.append(float(np.mean(np.argmax(predict(params, HELD_OUT[0]), 1) == HELD_OUT[1])))
        history.loss_scale.append(float(state[0].scale))
        history.noise_scale.append(float(noise_scale))
    history.finite = all(np.isfinite(each).all() for each in params)
    return history


if __name__ == "__main__":
    safe = train(safe_step, lambda params: (OPTIMIZER.init(params), METER.init(params)))
    stock = train(flax_step, lambda params: (DynamicScale(), ADAMW.init(params)))
    show({"stepspec.safe": safe, "flax DynamicScale": stock})
