"""A Keras `LossScaleOptimizer` with a floor and a ceiling."""

from typing import Any

import keras
import tensorflow as tf

from stepspec.safe.shared.arguments import require_count, scale_limits
from stepspec.safe.shared.operations import Tensor
from stepspec.safe.tensorflow.operations import OPS, require_tensorflow_backend, sum_over_replicas, values_of


class LossScaleOptimizer(keras.optimizers.LossScaleOptimizer):  # type: ignore[misc]
    """Keras's `LossScaleOptimizer` with a floor and a ceiling, so that overflows cannot drive the scale to zero.

    The scale halves after an overflow, and that update is skipped. Under a distribution strategy, an overflow on one
    replica skips it on all.

    Args:
        inner_optimizer: The Keras optimizer that gets the unscaled gradients.
        initial_scale: The scale of the first step.
        dynamic_growth_steps: The number of finite steps in a row after which the scale doubles.
        min_scale: The floor. By default 1, or `initial_scale` if that is lower.
        max_scale: The ceiling. By default 2**24, or `initial_scale` if that is higher. No scale exceeds 2**126.
        **kwargs: Passed to Keras's class.

    Raises:
        ValueError: An argument is out of range, or `initial_scale` is outside the limits.
        RuntimeError: Keras's backend is not TensorFlow.

    Example:
        >>> import keras, tensorflow as tf
        >>> weight, optimizer = keras.Variable([0.0]), LossScaleOptimizer(keras.optimizers.SGD(1.0), initial_scale=2.0)
        >>> for gradient in (float("inf"), float("inf"), 0.5):
        ...     optimizer.apply([optimizer.scale_loss(tf.constant([gradient]))], [weight])
        ...     print(weight.numpy(), optimizer.dynamic_scale.numpy())
        [0.] 1.0
        [0.] 1.0
        [-0.5] 1.0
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
        """Unscale and apply the gradients, or skip them if one is not finite. Then adjust the scale within its limits.

        Args:
            grads: The gradients of `scale_loss(loss)`.
            trainable_variables: A variable for each gradient. By default, those that the optimizer was built with.
        """
        super().apply(grads, trainable_variables)
        self.dynamic_scale.assign(OPS.clip(tf.convert_to_tensor(self.dynamic_scale), self.min_scale, self.max_scale))

    def stateless_apply(self, optimizer_variables: list[Tensor], grads: list[Tensor], trainable_variables: Any) -> Any:
        """Compute what `apply` would do, without changing any variable.

        Args:
            optimizer_variables: The values of `self.variables`.
            grads: The gradients of the scaled loss.
            trainable_variables: The values of the weights.

        Returns:
            The new values of the weights, and those of the optimizer's variables.
        """
        weights, state = super().stateless_apply(optimizer_variables, grads, trainable_variables)
        pairs = zip(self.variables, state, strict=True)
        limits = self.min_scale, self.max_scale
        return weights, [OPS.clip(value, *limits) if each is self.dynamic_scale else value for each, value in pairs]

    def check_finite(self, grads: list[Tensor]) -> Tensor:
        """Return a boolean scalar: whether every gradient, on every replica, is finite once it is unscaled.

        Args:
            grads: The gradients of the scaled loss.
        """
        leaves = values_of(grads)
        if self.min_scale < 1:
            # Check the unscaled gradients, since dividing by a scale below 1 can overflow.
            leaves = [leaf / tf.cast(self.dynamic_scale, leaf.dtype) for leaf in leaves]
        # A finite sum proves in one pass that every element is finite. Otherwise check each: the sum may overflow.
        total = tf.reduce_sum(tf.stack([0.0, *(tf.cast(tf.reduce_sum(leaf), tf.float32) for leaf in leaves)]))
        finite = tf.cond(
            tf.math.is_finite(total),
            lambda: tf.constant(True),
            lambda: tf.reduce_all([True, *(tf.reduce_all(tf.math.is_finite(leaf)) for leaf in leaves)]),
        )
        return sum_over_replicas(tf.cast(~finite, tf.float32)) == 0

    def get_config(self) -> dict[str, Any]:
        """Return the arguments that Keras saves with a model, including the limits."""
        return {**super().get_config(), "min_scale": self.min_scale, "max_scale": self.max_scale}


keras.saving.register_keras_serializable("stepspec")(LossScaleOptimizer)
