"""A gradient accumulator that measures the noise scale as it goes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from stepspec.safe.jax.operations import (
    OPS,
    AxisName,
    Tree,
    require_varying,
    sum_across,
    sum_of_squares,
    tracked_axes,
    working_dtype,
)
from stepspec.safe.shared.arguments import require_count, require_decay
from stepspec.safe.shared.noise import Averages, NoiseReading, Tally, conclude
from stepspec.safe.shared.operations import Tensor


class NoiseScaleState(NamedTuple):
    """`sums` is the one copy of the gradient that the meter holds, in float32 or wider."""

    sums: Tree
    tally: Tally
    averages: Averages


@dataclass(frozen=True)
class NoiseScaleMeter:
    """Pure functions over a `NoiseScaleState`: `add` each micro-batch's mean gradient, then `finish` the window.

    `decay` is the share of the smoothed terms that each window keeps. Inside `shard_map` or `pmap`, the micro-batches
    of all the replicas along `axis_name` are measured and averaged together, so do not average them first.
    """

    decay: float = 0.99
    axis_name: AxisName = None

    def __post_init__(self) -> None:
        require_decay(self.decay)

    def init(self, params: Tree) -> NoiseScaleState:
        dtype = working_dtype(jax.tree_util.tree_leaves(params))
        sums = jax.tree_util.tree_map(lambda leaf: jnp.zeros_like(leaf, working_dtype([leaf])), params)
        # Each scalar is an array of its own, so that the state can be donated.
        zeros = [jnp.zeros((), dtype) for _ in range(6)]
        tally = Tally(*zeros[:3])
        if tracked_axes(self.axis_name):
            # These differ between replicas after one micro-batch, and the carry of a scan must keep its type.
            zero = 0 * jax.lax.axis_index(self.axis_name)
            sums, tally = jax.tree_util.tree_map(lambda each: each + zero.astype(each.dtype), (sums, tally))
        return NoiseScaleState(sums, tally, Averages(*zeros[3:]))

    def add(self, state: NoiseScaleState, grads: Tree, size: int | Tensor = 1) -> NoiseScaleState:
        """With the gradients of `size` more examples. Those of no examples are dropped, even if they are NaN."""
        if isinstance(size, int):
            require_count("size", size, 0)
        require_varying(grads, self.axis_name, "differentiate jax.lax.pcast(params, axis_name, to='varying')")
        added: NoiseScaleState = jax.jit(_add)(state, grads, size)
        return added

    def finish(
        self, state: NoiseScaleState, loss_scale: float | Tensor = 1.0
    ) -> tuple[Tree, NoiseReading, NoiseScaleState]:
        """The window's mean gradient, still scaled by `loss_scale`; the reading; and the state for a new window."""
        finished: tuple[Tree, NoiseReading, NoiseScaleState]
        finished = jax.jit(_finish, static_argnums=(2, 3))(state, loss_scale, self.decay, self.axis_name)
        return finished


def _add(state: NoiseScaleState, grads: Tree, size: Tensor) -> NoiseScaleState:
    squares, examples, groups = state.tally
    weight = jnp.asarray(size, squares.dtype)
    counts = weight > 0

    def added(total: Tensor, term: Tensor) -> Tensor:
        return total + jnp.where(counts, weight.astype(total.dtype) * term.astype(total.dtype), 0)

    square = sum_of_squares(jax.tree_util.tree_leaves(grads), squares.dtype)
    tally = Tally(added(squares, square), examples + weight, groups + counts)
    return NoiseScaleState(jax.tree_util.tree_map(added, state.sums, grads), tally, state.averages)


def _finish(state: NoiseScaleState, loss_scale: Tensor, decay: float, axis_name: AxisName) -> Any:
    sums, tally = sum_across((state.sums, state.tally), axis_name)
    examples = jnp.maximum(tally.examples, 1)
    mean = jax.tree_util.tree_map(lambda total: total / examples.astype(total.dtype), sums)
    squared_mean = sum_of_squares(jax.tree_util.tree_leaves(mean), examples.dtype)
    averages, reading = conclude(OPS, tally, squared_mean, loss_scale, state.averages, decay)
    sums, tally = jax.tree_util.tree_map(jnp.zeros_like, (state.sums, state.tally))
    return mean, reading, NoiseScaleState(sums, tally, averages)
