"""A dynamic loss scale with a floor and a ceiling, around any optax optimizer."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from stepspec.safe.jax.operations import AxisName, Tree, in_few_parts, sum_across, working_dtype
from stepspec.safe.shared.arguments import require_count, require_factors, scale_limits
from stepspec.safe.shared.operations import Tensor


class LossScaleState(NamedTuple):
    """The state of `with_loss_scale`.

    Args:
        scale: The loss scale, a float32 scalar. Multiply the loss by it before differentiating.
        finite_steps: The finite steps in a row, counted towards `growth_interval`.
        skipped: Whether the last update was skipped.
        inner_state: The state of the wrapped optimizer.

    Example:
        >>> import jax.numpy as jnp, optax
        >>> state = with_loss_scale(optax.sgd(1.0)).init(jnp.zeros(2))
        >>> float(state.scale), bool(state.skipped)
        (65536.0, False)
    """

    scale: Tensor
    finite_steps: Tensor
    skipped: Tensor
    inner_state: Any


def unscale(grads: Tree, scale: Tensor, *, axis_name: AxisName = None) -> tuple[Tree, Tensor]:
    """Divide gradients by the loss scale, and check them for overflow. `with_loss_scale` does this for you.

    Args:
        grads: A pytree of gradients of the scaled loss.
        scale: The scale that the loss was multiplied by.
        axis_name: Inside `shard_map` or `pmap`, an axis on all of whose devices the gradients must be finite.

    Returns:
        The unscaled pytree, in float32 or wider; and a boolean scalar that is true if every element is finite.

    Example:
        >>> import jax.numpy as jnp
        >>> grads, finite = unscale(jnp.float16([512]), 1024.0)
        >>> grads.tolist(), bool(finite)
        ([0.5], True)
    """
    unscaled: tuple[Tree, Tensor] = jax.jit(_unscale, static_argnums=2)(grads, scale, axis_name)
    return unscaled


def _unscale(grads: Tree, scale: Tensor, axis_name: AxisName) -> tuple[Tree, Tensor]:
    inverse = 1 / jnp.asarray(scale, working_dtype(jax.tree_util.tree_leaves(grads)))

    def unscaled(leaf: Tensor) -> Tensor:
        dtype = working_dtype([leaf])
        return jnp.asarray(leaf, dtype) * inverse.astype(dtype)

    grads = jax.tree_util.tree_map(unscaled, grads)
    leaves = jax.tree_util.tree_leaves(grads)
    # The sum of `leaf * 0` is NaN if any element is not finite, and is several times as fast as `isfinite().all()`.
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
    """Wrap an optax optimizer in dynamic loss scaling, with a floor and a ceiling.

    Give `update` the gradients of `loss * state.scale`. It unscales them for `inner`, and then adjusts the scale. If
    one is not finite, the updates are zero and the state of `inner` does not change.

    Args:
        inner: The optimizer. Put clipping and `optax.MultiSteps` inside it, where the gradients are unscaled.
        initial_scale: The scale of the first step.
        growth_interval: The number of finite steps in a row after which the scale grows.
        growth_factor: What the scale is multiplied by when it grows; above 1.
        backoff_factor: What it is multiplied by after an overflow; between 0 and 1.
        min_scale: The floor. By default 1, or `initial_scale` if that is lower.
        max_scale: The ceiling. By default 2**24, or `initial_scale` if that is higher. No scale exceeds 2**126.
        axis_name: Inside `shard_map` or `pmap`, an axis along which an overflow on one device skips the step on all.

    Returns:
        An `optax.GradientTransformationExtraArgs` whose state is a `LossScaleState`.

    Raises:
        ValueError: An argument is out of range, or `initial_scale` is outside the limits.

    Example:
        >>> import jax.numpy as jnp, optax
        >>> optimizer = with_loss_scale(optax.sgd(1.0), initial_scale=8.0)
        >>> state = optimizer.init(jnp.zeros(1))
        >>> for gradient in (jnp.inf, 0.5):
        ...     updates, state = optimizer.update(jnp.array([gradient]) * state.scale, state)
        ...     print(updates, state.scale, state.skipped)
        [0.] 4.0 True
        [-0.5] 4.0 False
    """
    require_factors(growth_factor, backoff_factor)
    require_count("growth_interval", growth_interval, 1)
    initial_scale, floor, ceiling = scale_limits(initial_scale, min_scale, max_scale)
    inner = optax.with_extra_args_support(inner)

    def init(params: Tree) -> LossScaleState:
        # `inner` gets float32 gradients. Start its state in float32 too, or the first update would change its dtype.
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
