"""JAX's spelling of the shared operations, and sums over a pytree."""

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from stepspec.safe.shared.operations import Operations, Tensor

Tree: TypeAlias = Any
# The name of an axis of `shard_map`, `pmap` or `vmap`, or a tuple of them.
AxisName: TypeAlias = Hashable | None

_SHORT = 4096

OPS = Operations(jnp.where, jnp.clip, jnp.isfinite, jnp.sqrt, jnp.sin)


def working_dtype(leaves: Sequence[Tensor]) -> Any:
    if any(jnp.iscomplexobj(leaf) for leaf in leaves):
        raise TypeError("the drop-ins take real gradients, and one of these is complex")
    return jnp.float64 if any(jnp.result_type(leaf) == jnp.float64 for leaf in leaves) else jnp.float32


def sum_across(value: Tree, axis_name: AxisName) -> Tree:
    return value if axis_name is None else jax.lax.psum(value, axis_name)


def in_few_parts(leaves: Sequence[Tensor], dtype: Any) -> list[Tensor]:
    """The same elements with the short leaves joined, since a reduction of their own costs more than the copy."""
    parts = [jnp.asarray(leaf, dtype) for leaf in leaves]
    short = [part.ravel() for part in parts if 0 < part.size <= _SHORT]
    return [part for part in parts if part.size > _SHORT] + ([jnp.concatenate(short)] if short else [])


def sum_of_squares(leaves: Sequence[Tensor], dtype: Any) -> Tensor:
    return jnp.sum(jnp.array([jnp.sum(jnp.square(part)) for part in in_few_parts(leaves, dtype)], dtype))
