"""JAX's spelling of the shared operations, and sums over a pytree."""

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from stepspec.safe.shared.operations import Operations, Tensor

Tree: TypeAlias = Any
# The name of an axis of `shard_map`, `pmap` or `vmap`, or a tuple of them.
AxisName: TypeAlias = Hashable | None

OPS = Operations(jnp.where, jnp.clip, jnp.isfinite, jnp.sqrt, jnp.sin)


def working_dtype(leaves: Sequence[Tensor]) -> Any:
    if any(jnp.iscomplexobj(leaf) for leaf in leaves):
        raise TypeError("the drop-ins take real gradients, and one of these is complex")
    return jnp.float64 if any(jnp.result_type(leaf) == jnp.float64 for leaf in leaves) else jnp.float32


def sum_across(value: Tree, axis_name: AxisName) -> Tree:
    return value if axis_name is None else jax.lax.psum(value, axis_name)


def sum_of_squares(leaves: Sequence[Tensor], dtype: Any) -> Tensor:
    return jnp.sum(jnp.array([jnp.sum(jnp.square(jnp.asarray(leaf, dtype))) for leaf in leaves], dtype))
