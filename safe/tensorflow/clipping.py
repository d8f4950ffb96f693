"""Clipping by the global norm, as a function and inside a Keras optimizer."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import tensorflow as tf

from stepspec.safe.shared.arguments import require_threshold
from stepspec.safe.shared.norm import LEAST_TRUSTED_SUM, Norm, clipping_factors
from stepspec.safe.shared.operations import Tensor
from stepspec.safe.tensorflow.operations import (
    OPS,
    cast,
    require_tensorflow_backend,
    sum_of_squares,
    sum_over_replicas,
    summed,
    values_of,
    working_dtype,
)


def clip_by_global_norm(t_list: Iterable[Tensor], clip_norm: float | Tensor) -> tuple[list[Tensor], Tensor]:
    """The gradients times `min(1, clip_norm / norm)`, each in its own dtype, and the norm in float32 or wider.

    A gradient may be None, or `IndexedSlices`, whose repeated indices are added up. A NaN or infinity makes every
    gradient NaN, and so does a negative `clip_norm` that is a tensor.
    """
    if isinstance(clip_norm, Real):
        require_threshold("clip_norm", float(clip_norm))
    given = [grad if grad is None or tf.is_tensor(grad) else tf.convert_to_tensor(grad) for grad in t_list]
    grads = [grad if isinstance(grad, tf.Tensor) else summed(grad) for grad in given]
    leaves = values_of(grads)
    dtype = working_dtype(leaves)
    threshold = tf.cast(clip_norm if tf.is_tensor(clip_norm) else np.float64(clip_norm), dtype)
    tiny = float(np.finfo(dtype.as_numpy_dtype).tiny)

    total = sum_of_squares(leaves, dtype)
    trusted = (total >= LEAST_TRUSTED_SUM) & tf.math.is_finite(total)
    # Two more passes, for the rare gradient whose squares leave the range. In one branch, XLA would copy the search
    # for the unit into every leaf's sum, and take minutes to compile.
    unit = tf.cond(trusted, lambda: tf.sqrt(total), lambda: OPS.clip(_largest(leaves, dtype), tiny, 1 / tiny))
    norm = Norm(unit, tf.cond(trusted, lambda: tf.ones_like(total), lambda: _norm_in(unit, leaves)))
    first, second = clipping_factors(OPS, norm, threshold, tiny)
    factor = first * second
    # Outside XLA each product is a pass of its own, so the second is made only where it is needed.
    scaled = tf.cond(
        factor < tiny,
        # The minimum keeps the graph optimizer from multiplying the two factors first.
        lambda: [tf.minimum(cast(leaf, dtype) * first, np.inf) * second for leaf in leaves],
        lambda: [cast(leaf, dtype) * factor for leaf in leaves],
    )
    products = iter(tf.nest.flatten(scaled))

    def like(grad: Tensor, original: Tensor) -> Tensor:
        values = cast(next(products), original.dtype)
        return (
            tf.IndexedSlices(values, grad.indices, grad.dense_shape) if isinstance(grad, tf.IndexedSlices) else values
        )

    clipped = [None if grad is None else like(grad, original) for grad, original in zip(grads, given, strict=True)]
    return clipped, norm.unit * norm.count


class SafeClipping:
    """Makes a Keras optimizer's `global_clipnorm` safe: `class AdamW(SafeClipping, keras.optimizers.AdamW): ...`.

    Under a distribution strategy it clips the sum over the replicas, and not each replica's share.
    """

    global_clipnorm: float | None

    def __init__(self, *args: Any, **kwargs: Any):
        require_tensorflow_backend("SafeClipping")
        super().__init__(*args, **kwargs)
        if self.global_clipnorm is not None:
            require_threshold("global_clipnorm", self.global_clipnorm)

    def _clip_gradients(self, grads: list[Tensor]) -> Any:
        if not self.global_clipnorm:
            return super()._clip_gradients(grads)  # type: ignore[misc]
        return clip_by_global_norm(sum_over_replicas(list(grads)), self.global_clipnorm)[0]

    def _all_reduce_sum_gradients(self, grads_and_vars: Any) -> Any:
        return grads_and_vars if self.global_clipnorm else super()._all_reduce_sum_gradients(grads_and_vars)  # type: ignore[misc]


def _largest(leaves: list[Tensor], dtype: Any) -> Tensor:
    return tf.reduce_max(
        tf.stack([tf.zeros((), dtype), *(cast(tf.reduce_max(tf.abs(leaf)), dtype) for leaf in leaves)])
    )


def _norm_in(unit: Tensor, leaves: list[Tensor]) -> Tensor:
    return tf.sqrt(sum_of_squares([cast(leaf, unit.dtype) / unit for leaf in leaves], unit.dtype))
