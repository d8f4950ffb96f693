"""A gradient accumulator that measures the noise scale as it goes."""

from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from stepspec.safe.shared.arguments import require, require_count, require_decay
from stepspec.safe.shared.noise import Averages, NoiseReading, Tally, conclude
from stepspec.safe.shared.operations import Tensor
from stepspec.safe.tensorflow.operations import (
    OPS,
    cast,
    sum_of_squares,
    sum_over_replicas,
    summed,
    values_of,
    working_dtype,
)


class NoiseScaleMeter(tf.Module):  # type: ignore[misc]
    """`add` each micro-batch's mean gradient, then `finish` the window and apply the gradient that it returns.

    `decay` is the share of the smoothed terms that each window keeps. Built in a strategy's scope and called in its
    replicas, it measures and averages the micro-batches of all. It holds one copy of the gradient, in float32 or
    wider, and `tf.train.Checkpoint` saves it.
    """

    def __init__(self, variables: Iterable[Any], decay: float = 0.99, name: str | None = None):
        require_decay(decay)
        super().__init__(name)
        variables, self._decay = list(variables), decay
        self._sums = [_local(each.shape, working_dtype([each]), tf.VariableAggregation.SUM) for each in variables]
        # The variables that every micro-batch so far has left out. Zeros in place of None would let them decay.
        self._unused: frozenset[int] | None = None
        self._tally = _local((3,), working_dtype(variables), tf.VariableAggregation.SUM)
        self._averages = _local((3,), working_dtype(variables), tf.VariableAggregation.ONLY_FIRST_REPLICA)

    def add(self, grads: Sequence[Tensor], size: int | Tensor = 1) -> None:
        """Add the gradients of `size` examples. Those of no examples are dropped, even if they are NaN."""
        require(len(grads) == len(self._sums), "the number of gradients", len(grads), str(len(self._sums)))
        if isinstance(size, int):
            require_count("size", size, 0)
        absent = frozenset(index for index, grad in enumerate(grads) if grad is None)
        self._unused = absent if self._unused is None else self._unused & absent
        grads, weight = [summed(grad) for grad in grads], tf.cast(size, self._tally.dtype)

        def accumulate() -> None:
            square = sum_of_squares(values_of(grads), weight.dtype)
            self._tally.assign_add(tf.stack([weight * square, weight, tf.ones_like(weight)]))
            for total, grad in zip(self._sums, grads, strict=True):
                if grad is not None:
                    _add_times(total, cast(weight, total.dtype), cast(tf.convert_to_tensor(grad), total.dtype))

        if not isinstance(size, int):
            tf.cond(weight > 0, accumulate, lambda: None)
        elif size:
            accumulate()

    def finish(self, loss_scale: float | Tensor = 1.0) -> tuple[list[Tensor], NoiseReading]:
        """The window's mean gradient, still scaled by `loss_scale`, and the reading. A new window starts.

        Each replica gets an equal share of that gradient, since a Keras optimizer adds the replicas' up.
        It is dense, and None for a variable that has never had one.
        """
        tally, *sums = sum_over_replicas([tf.convert_to_tensor(each) for each in (self._tally, *self._sums)])
        tally = Tally(*tf.unstack(tally))
        examples, replicas = tf.maximum(tally.examples, 1.0), tf.distribute.get_strategy().num_replicas_in_sync
        shares = [total * cast(1 / (examples * replicas), total.dtype) for total in sums]
        squared_mean = sum_of_squares(shares, examples.dtype) * replicas**2
        averages, reading = conclude(
            OPS,
            tally,
            squared_mean,
            tf.cast(loss_scale, examples.dtype),
            Averages(*tf.unstack(self._averages)),
            self._decay,
        )
        self._averages.assign(tf.stack(averages))
        del sums
        for variable in (self._tally, *self._sums):
            variable.assign(tf.zeros(variable.shape, variable.dtype))
        return [None if index in (self._unused or ()) else share for index, share in enumerate(shares)], reading


def _local(shape: Any, dtype: Any, aggregation: Any) -> Any:
    """A variable of which each replica has its own."""
    return tf.Variable(
        tf.zeros(shape, dtype), False, synchronization=tf.VariableSynchronization.ON_READ, aggregation=aggregation
    )


def _add_times(total: Any, weight: Tensor, grad: Tensor) -> None:
    # A step of gradient descent is the one kernel that multiplies and adds in place, in one pass.
    tf.raw_ops.ResourceApplyGradientDescent(var=total.handle, alpha=-weight, delta=grad)
