"""What the rules do not ask of the JAX drop-ins."""

import numpy as np
import pytest

pytestmark = pytest.mark.target("safe-jax")
optax = pytest.importorskip("optax")
jax, jnp = pytest.importorskip("jax"), pytest.importorskip("jax.numpy")
safe = pytest.importorskip("stepspec.safe.jax")


def test_the_threshold_can_be_injected_over_a_nested_tree_of_mixed_dtypes():
    grads = {"layer": {"kernel": jnp.array([3.0], jnp.bfloat16)}, "bias": (jnp.array(4.0), None)}
    clipper = optax.inject_hyperparams(safe.clip_by_global_norm, hyperparam_dtype=jnp.float32)(max_norm=2.5)
    clipped, _ = jax.jit(clipper.update)(grads, clipper.init(grads))
    assert (clipped["layer"]["kernel"].dtype, float(clipped["layer"]["kernel"][0])) == (jnp.bfloat16, 1.5)
    assert float(clipped["bias"][0]) == pytest.approx(2)


def test_an_overflow_on_one_member_of_an_axis_skips_all():
    optimizer = safe.with_loss_scale(optax.sgd(1.0), 8.0, axis_name="stages")
    grads = jnp.array([[8.0], [np.inf]])
    updates, state = jax.vmap(optimizer.update, axis_name="stages")(grads, jax.vmap(optimizer.init)(grads))
    assert (updates.tolist(), state.scale.tolist()) == ([[0], [0]], [4, 4])


def test_multi_steps_inside_the_loss_scale_outlives_an_overflow():
    optimizer, weight = safe.with_loss_scale(optax.MultiSteps(optax.sgd(1.0), 2), 8.0), jnp.zeros(())
    state = optimizer.init(weight)
    for grad in (1.0, np.nan, 3.0):
        update, state = jax.jit(optimizer.update)(grad * state.scale, state, weight)
    assert float(update) == -2


def test_the_meter_is_the_carry_of_a_scan_and_takes_the_loss_scale_out():
    meter = safe.NoiseScaleMeter()
    grads = jnp.array([[1.0], [3.0]], jnp.float16) * 1024
    state, _ = jax.lax.scan(lambda state, grad: (meter.add(state, grad), None), meter.init(grads[0]), grads)
    mean, reading, _ = meter.finish(state, 1024.0)
    assert (mean.tolist(), reading.status) == ([2048], "ok")
    assert (float(reading.signal), float(reading.noise)) == pytest.approx((3, 2))
