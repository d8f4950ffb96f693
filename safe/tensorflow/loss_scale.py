"""A Keras `LossScaleOptimizer` with a floor and a ceiling."""

from typing import Any

import keras
import tensorflow as tf

from stepspec.safe.shared.arguments import require_count, scale_limits
from stepspec.safe.shared.operations import Tensor
from stepspec.safe.tensorflow.operations import OPS, require_tensorflow_backend, sum_over_replicas, values_of


class LossScaleOptimizer(keras.optimizers.LossScaleOptimizer):  # type: ignore[misc]
    """Keras's own, with its scale held from `min_scale` to `max_scale`: by default 1 and 2**24.

    Under a distribution strategy, an overflow on any replica skips the step on all.
    """

    def __init__(
        self,
        inner_optimizer: Any,
        initial_scale: float = 2.0**15,
        dynamic_growth_steps: int = 2000,
        *,
        min_scale: float | None = None,
        max_scale: float | None = None,
        **kwargs: Any,
    ):
        require_tensorflow_backend("LossScaleOptimizer")
        require_count("dynamic_growth_steps", dynamic_growth_steps, 1)
        initial_scale, floor, ceiling = scale_limits(initial_scale, min_scale, max_scale)
        super().__init__(inner_optimizer, initial_scale, dynamic_growth_steps, **kwargs)
        self.min_scale, self.max_scale = floor, ceiling

    def apply(self, grads: list[Tensor], trainable_variables: Any = None) -> None:
        super().apply(grads, trainable_variables)
        self.dynamic_scale.assign(OPS.clip(tf.convert_to_tensor(self.dynamic_scale), self.min_scale, self.max_scale))

    def stateless_apply(self, optimizer_variables: list[Tensor], grads: list[Tensor], trainable_variables: Any) -> Any:
        weights, state = super().stateless_apply(optimizer_variables, grads, trainable_variables)
        pairs = zip(self.variables, state, strict=True)
        limits = self.min_scale, self.max_scale
        return weights, [OPS.clip(value, *limits) if each is self.dynamic_scale else value for each, value in pairs]

    def check_finite(self, grads: list[Tensor]) -> Tensor:
        leaves = values_of(grads)
        if self.min_scale < 1:
            # Dividing by less than 1 can overflow.
            leaves = [leaf / tf.cast(self.dynamic_scale, leaf.dtype) for leaf in leaves]
        # A finite sum shows that every element is finite, in one pass. Any other may only have overflowed.
        total = tf.reduce_sum(tf.stack([0.0, *(tf.cast(tf.reduce_sum(leaf), tf.float32) for leaf in leaves)]))
        finite = tf.cond(
            tf.math.is_finite(total),
            lambda: tf.constant(True),
            lambda: tf.reduce_all([True, *(tf.reduce_all(tf.math.is_finite(leaf)) for leaf in leaves)]),
        )
        return sum_over_replicas(tf.cast(~finite, tf.float32)) == 0

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "min_scale": self.min_scale, "max_scale": self.max_scale}


keras.saving.register_keras_serializable("stepspec")(LossScaleOptimizer)
