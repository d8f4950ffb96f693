"""The shared operations in TensorFlow, and sums over a list of gradients."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from stepspec.safe.shared.operations import Operations, Tensor


def _where(condition: Tensor, yes: Any, no: Any) -> Tensor:
    """`tf.where` in the dtype of `no`. In a graph, a Python number as `yes` would otherwise set the dtype."""
    return tf.where(condition, tf.convert_to_tensor(yes, no.dtype) if tf.is_tensor(no) else yes, no)


OPS = Operations(
    _where, lambda value, low, high: tf.minimum(tf.maximum(value, low), high), tf.math.is_finite, tf.sqrt, tf.sin
)


def require_tensorflow_backend(name: str) -> None:
    if (backend := keras.backend.backend()) != "tensorflow":
        raise RuntimeError(f"{name} needs Keras's TensorFlow backend, and KERAS_BACKEND is {backend}")


def summed(grad: Tensor) -> Tensor:
    """Return a gradient as a tensor, or as `IndexedSlices` with the repeated indices added up. None stays None."""
    if not isinstance(grad, tf.IndexedSlices):
        return None if grad is None else tf.convert_to_tensor(grad)
    rows, places = tf.unique(grad.indices)
    values = tf.math.unsorted_segment_sum(tf.cast(grad.values, working_dtype([grad])), places, tf.shape(rows)[0])
    return tf.IndexedSlices(values, rows, grad.dense_shape)


def values_of(grads: Sequence[Tensor]) -> list[Tensor]:
    return [grad.values if isinstance(grad, tf.IndexedSlices) else grad for grad in grads if grad is not None]


def working_dtype(leaves: Sequence[Tensor]) -> Any:
    dtypes = {tf.as_dtype(leaf.dtype) for leaf in leaves}
    if any(dtype.is_complex for dtype in dtypes):
        raise TypeError("the drop-ins take real gradients, and one of these is complex")
    return tf.float64 if tf.float64 in dtypes else tf.float32


def cast(leaf: Tensor, dtype: Any) -> Tensor:
    """`tf.cast`, skipped if the dtype already matches, since even then it takes microseconds."""
    return leaf if leaf.dtype == dtype else tf.cast(leaf, dtype)


def sum_of_squares(leaves: Sequence[Tensor], dtype: Any) -> Tensor:
    # l2_loss squares and sums in one pass, and halves.
    halves = [tf.nn.l2_loss(cast(leaf, dtype)) for leaf in leaves]
    return 2 * tf.reduce_sum(tf.stack(halves)) if halves else tf.zeros((), dtype)


def sum_over_replicas(values: Any) -> Any:
    context = tf.distribute.get_replica_context()
    alone = context is None or context.num_replicas_in_sync == 1
    return values if alone else context.all_reduce(tf.distribute.ReduceOp.SUM, values)
