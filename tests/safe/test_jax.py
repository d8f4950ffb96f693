"""What the rules do not ask of the JAX drop-ins."""

import numpy as np
import pytest

from stepspec.conformance import report
from support import python, stepspec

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


def test_the_optimizer_state_of_half_precision_weights_keeps_its_dtype():
    optimizer, weight = safe.with_loss_scale(optax.adam(1.0)), jnp.ones(2, jnp.bfloat16)
    state, _ = jax.lax.scan(
        lambda state, _: (optimizer.update(weight, state)[1], None), optimizer.init(weight), length=2
    )
    assert int(state.finite_steps) == 2


ON_A_MESH = """
import jax, jax.numpy as jnp, numpy as np, pytest
from jax.sharding import NamedSharding, PartitionSpec as P
from stepspec.safe import jax as safe

mesh = jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Explicit,))
split = lambda values, *axes: jax.device_put(np.float32(values), NamedSharding(mesh, P(*axes)))
with jax.set_mesh(mesh):
    grads = [split([[3, 4]], None, "x"), split([12])]
    assert float(safe.clip_with_norm(grads, 1.0)[1]) == 13
    assert safe.unscale(grads, 2.0)[1]
    plain = safe.NoiseScaleMeter()
    assert float(plain.add(plain.init(grads), grads).tally.squares) == 169

    meter = safe.NoiseScaleMeter(axis_name="x")
    def window(prepare, weight, batches):
        add = lambda state, batch: (meter.add(state, jax.grad(lambda w: (w * batch).sum())(prepare(weight))), None)
        return meter.finish(jax.lax.scan(add, meter.init(weight), batches)[0])[0]
    def run(prepare):
        mapped = jax.shard_map(lambda *given: window(prepare, *given), in_specs=(P(), P("x")), out_specs=P())
        return mapped(split([0]), split([[1], [2], [5], [6]], "x"))
    assert run(lambda weight: jax.lax.pcast(weight, "x", to="varying")).tolist() == [3.5]
    with pytest.raises(ValueError, match="pcast"):
        run(lambda weight: weight)
"""


def test_explicit_meshes_work_and_a_gradient_that_is_summed_already_is_refused():
    outcome = python("-c", ON_A_MESH, XLA_FLAGS="--xla_force_host_platform_device_count=2", JAX_PLATFORMS="cpu")
    assert outcome.returncode == 0, outcome.stderr


@pytest.mark.parametrize(("devices", "short_of_devices"), [(2, True), (4, False)])
def test_four_replicas_are_judged_only_on_four_devices(devices, short_of_devices, tmp_path):
    selection = ("--rule", "NOISE-REPLICAS", "--mode", "sharded-jit", "--dtype", "float32", "--jobs", "1")
    flags = f"--xla_force_host_platform_device_count={devices}"
    stepspec("run", "safe-jax", *selection, "--json", tmp_path / "r.json", XLA_FLAGS=flags)
    (result,) = report.read(tmp_path / "r.json").results
    assert (result.verdict, "fewer than 4 devices" in (result.reason or "")) == ("pass", short_of_devices)
