"""A dynamic loss scale with a floor and a ceiling, around any optax optimizer."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from stepspec.safe.jax.operations import AxisName, Tree, in_few_parts, sum_across, working_dtype
from stepspec.safe.shared.arguments import require_count, require_factors, scale_limits
from stepspec.safe.shared.operations import Tensor


class LossScaleState(NamedTuple):
    """Multiply the loss by `scale` before differentiating it. `skipped` concerns the last update."""

    scale: Tensor
    finite_steps: Tensor
    skipped: Tensor
    inner_state: Any


def unscale(grads: Tree, scale: Tensor, *, axis_name: AxisName = None) -> tuple[Tree, Tensor]:
    """The true gradients in float32 or wider, and whether all are finite: on every device of `axis_name`, if given."""
    unscaled: tuple[Tree, Tensor] = jax.jit(_unscale, static_argnums=2)(grads, scale, axis_name)
    return unscaled


def _unscale(grads: Tree, scale: Tensor, axis_name: AxisName) -> tuple[Tree, Tensor]:
    inverse = 1 / jnp.asarray(scale, working_dtype(jax.tree_util.tree_leaves(grads)))

    def unscaled(leaf: Tensor) -> Tensor:
        dtype = working_dtype([leaf])
        return jnp.asarray(leaf, dtype) * inverse.astype(dtype)

    grads = jax.tree_util.tree_map(unscaled, grads)
    leaves = jax.tree_util.tree_leaves(grads)
    # Zero times a NaN or an infinity is NaN, and a sum is several times as fast as isfinite and all.
    zeros = jnp.array([jnp.sum(leaf * 0) for leaf in in_few_parts(leaves, working_dtype(leaves))], jnp.float32)
    return grads, sum_across(jnp.sum(zeros), axis_name) == 0


def with_loss_scale(
    inner: Any,
    initial_scale: float = 2.0**16,
    *,
    growth_interval: int = 2000,
    growth_factor: float = 2.0,
    backoff_factor: float = 0.5,
    min_scale: float | None = None,
    max_scale: float | None = None,
    axis_name: AxisName = None,
) -> Any:
    """A transformation that unscales gradients for `inner`, or skips it, and then adjusts the scale.

    A skipped step gives zero updates and leaves `inner`'s state as it was. Put clipping and `optax.MultiSteps` inside.
    The scale stays from `min_scale` to `max_scale`: by default 1 and 2**24.
    """
    require_factors(growth_factor, backoff_factor)
    require_count("growth_interval", growth_interval, 1)
    initial_scale, floor, ceiling = scale_limits(initial_scale, min_scale, max_scale)
    inner = optax.with_extra_args_support(inner)

    def init(params: Tree) -> LossScaleState:
        # `inner` is given float32 gradients, so state of a narrower dtype would not stay so.
        wide = jax.tree_util.tree_map(lambda leaf: jnp.asarray(leaf, working_dtype([leaf])), params)
        return LossScaleState(jnp.float32(initial_scale), jnp.int32(0), jnp.bool_(False), inner.init(wide))

    def update(updates: Tree, state: LossScaleState, params: Tree = None, **extra: Any) -> tuple[Tree, LossScaleState]:
        grads, finite = unscale(updates, state.scale, axis_name=axis_name)
        updates, inner_state = inner.update(grads, state.inner_state, params, **extra)
        updates = jax.tree_util.tree_map(lambda leaf: jnp.where(finite, leaf, 0), updates)
        inner_state = jax.tree_util.tree_map(lambda *pair: jnp.where(finite, *pair), inner_state, state.inner_state)

        finite_steps = jnp.where(finite, state.finite_steps + 1, 0)
        grows = finite_steps >= growth_interval
        scale = jnp.where(
            finite, jnp.where(grows, state.scale * growth_factor, state.scale), state.scale * backoff_factor
        )
        scale = jnp.clip(scale, floor, ceiling)
        return updates, LossScaleState(scale, jnp.where(grows, 0, finite_steps), ~finite, inner_state)

    return optax.GradientTransformationExtraArgs(init, update)
