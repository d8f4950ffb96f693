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
    """`optax.clip_by_global_norm`, as `clip_with_norm` computes it."""
    _require_valid(max_norm)

    def update(updates: Tree, state: Any, params: Tree = None) -> tuple[Tree, Any]:
        return clip_with_norm(updates, max_norm, axis_name=axis_name)[0], state

    return optax.GradientTransformation(lambda params: optax.EmptyState(), update)


def clip_with_norm(grads: Tree, max_norm: float | Tensor, *, axis_name: AxisName = None) -> tuple[Tree, Tensor]:
    """The gradients times `min(1, max_norm / norm)`, each in its own dtype, and the norm in float32 or wider.

    Inside `shard_map` or `pmap`, `axis_name` is the axis along which they are split; none may be replicated there.
    A NaN or infinity makes every gradient NaN, and so does a negative `max_norm` that is an array.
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
    trusted = (total >= LEAST_TRUSTED_SUM) & jnp.isfinite(total)
    # Two more passes, for the rare gradient whose squares leave the range. In one branch, XLA would copy the search
    # for the unit into every leaf's sum, and take minutes to compile.
    unit = jax.lax.cond(trusted, lambda: jnp.sqrt(total), lambda: _largest(leaves, dtype, axis_name))
    count = jax.lax.cond(trusted, lambda: jnp.ones_like(total), lambda: _norm_in(unit, leaves, axis_name))
    norm = Norm(unit, count)
    first, second = clipping_factors(OPS, norm, jnp.asarray(max_norm, dtype), float(jnp.finfo(dtype).tiny))
    clipped = jax.tree_util.tree_map(lambda leaf: (leaf.astype(dtype) * first * second).astype(leaf.dtype), grads)
    return clipped, norm.unit * norm.count


def _largest(leaves: list[Tensor], dtype: Any, axis_name: AxisName) -> Tensor:
    peak = jnp.max(jnp.array([jnp.max(jnp.abs(part)) for part in in_few_parts(leaves, dtype)], dtype), initial=0)
    tiny = float(jnp.finfo(dtype).tiny)
    return jnp.clip(peak if axis_name is None else jax.lax.pmax(peak, axis_name), tiny, 1 / tiny)


def _norm_in(unit: Tensor, leaves: list[Tensor], axis_name: AxisName) -> Tensor:
    total = sum_of_squares([part / unit for part in in_few_parts(leaves, unit.dtype)], unit.dtype)
    return jnp.sqrt(sum_across(total, axis_name))
