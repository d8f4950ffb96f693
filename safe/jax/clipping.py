"""Clipping by the global norm."""

from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import optax

from stepspec.safe.jax.operations import (
    OPS,
    AxisName,
    Tree,
    in_few_parts,
    require_varying,
    sum_across,
    sum_of_squares,
    working_dtype,
)
from stepspec.safe.shared.arguments import require_threshold
from stepspec.safe.shared.norm import LEAST_TRUSTED_SUM, Norm, clipping_factors
from stepspec.safe.shared.operations import Tensor


def clip_by_global_norm(max_norm: float | Tensor, *, axis_name: AxisName = None) -> Any:
    """Return a replacement for `optax.clip_by_global_norm` whose norm neither overflows nor underflows.

    Args:
        max_norm: The largest norm to let through, as in `clip_with_norm`.
        axis_name: The axis of `shard_map` or `pmap` along which the gradients are split, as in `clip_with_norm`.

    Returns:
        An `optax.GradientTransformation` with no state.

    Raises:
        ValueError: `max_norm` is a negative number or NaN.

    Example:
        >>> import jax.numpy as jnp
        >>> grads, clipper = {"w": jnp.float16([300, 400])}, clip_by_global_norm(5.0)
        >>> clipper.update(grads, clipper.init(grads))[0]["w"].tolist()
        [3.0, 4.0]
    """
    _require_valid(max_norm)

    def update(updates: Tree, state: Any, params: Tree = None) -> tuple[Tree, Any]:
        return clip_with_norm(updates, max_norm, axis_name=axis_name)[0], state

    return optax.GradientTransformation(lambda params: optax.EmptyState(), update)


def clip_with_norm(grads: Tree, max_norm: float | Tensor, *, axis_name: AxisName = None) -> tuple[Tree, Tensor]:
    """Multiply gradients by `min(1, max_norm / norm)`, with one 2-norm over all of them.

    A NaN or an infinity anywhere makes every gradient NaN.

    Args:
        grads: A pytree of real arrays.
        max_norm: The largest norm to let through; infinity turns clipping off. An array is not validated, and a
            negative one makes every gradient NaN.
        axis_name: Inside `shard_map` or `pmap`, the axis along which the gradients are split. None of them may be
            replicated along it.

    Returns:
        The clipped pytree, each leaf in its own dtype; and the norm before clipping, in float32 or wider.

    Raises:
        ValueError: `max_norm` is a negative number or NaN, or `shard_map` shows that a leaf is replicated.
        TypeError: A gradient is complex.

    Example:
        >>> import jax.numpy as jnp
        >>> clipped, norm = clip_with_norm([jnp.float16([300, 400])], 5.0)  # the squares do not fit in float16
        >>> clipped[0].tolist(), float(norm)
        ([3.0, 4.0], 500.0)
    """
    _require_valid(max_norm)
    require_varying(grads, axis_name, "clip outside shard_map, where replicated leaves count once")
    threshold = float(max_norm) if isinstance(max_norm, Real) else max_norm
    clipped: tuple[Tree, Tensor] = jax.jit(_clip, static_argnums=2)(grads, threshold, axis_name)
    return clipped


def _require_valid(max_norm: Any) -> None:
    if isinstance(max_norm, Real):
        require_threshold("max_norm", float(max_norm))


def _clip(grads: Tree, max_norm: Tensor, axis_name: AxisName) -> tuple[Tree, Tensor]:
    leaves = jax.tree_util.tree_leaves(grads)
    dtype = working_dtype(leaves)
    total = sum_across(sum_of_squares(leaves, dtype), axis_name)
    in_range = (total >= LEAST_TRUSTED_SUM) & jnp.isfinite(total)
    # If the squares overflowed or underflowed, take the norm again, scaled by the largest element. Keep the two conds
    # apart: in a single branch, XLA copies the maximum into every leaf's sum, and takes minutes to compile.
    unit = jax.lax.cond(in_range, lambda: jnp.sqrt(total), lambda: _max_abs(leaves, dtype, axis_name))
    count = jax.lax.cond(in_range, lambda: jnp.ones_like(total), lambda: _scaled_norm(unit, leaves, axis_name))
    norm = Norm(unit, count)
    first, second = clipping_factors(OPS, norm, jnp.asarray(max_norm, dtype), float(jnp.finfo(dtype).tiny))
    clipped = jax.tree_util.tree_map(lambda leaf: (leaf.astype(dtype) * first * second).astype(leaf.dtype), grads)
    return clipped, norm.unit * norm.count


def _max_abs(leaves: list[Tensor], dtype: Any, axis_name: AxisName) -> Tensor:
    peak = jnp.max(jnp.array([jnp.max(jnp.abs(part)) for part in in_few_parts(leaves, dtype)], dtype), initial=0)
    tiny = float(jnp.finfo(dtype).tiny)
    return jnp.clip(peak if axis_name is None else jax.lax.pmax(peak, axis_name), tiny, 1 / tiny)


def _scaled_norm(unit: Tensor, leaves: list[Tensor], axis_name: AxisName) -> Tensor:
    total = sum_of_squares([part / unit for part in in_few_parts(leaves, unit.dtype)], unit.dtype)
    return jnp.sqrt(sum_across(total, axis_name))
