"""A warmup and a decay, as a Keras schedule."""

from dataclasses import asdict
from typing import Any

import keras
import tensorflow as tf

from stepspec.safe.shared.curve import Curve, Shape
from stepspec.safe.shared.operations import Tensor
from stepspec.safe.tensorflow.operations import OPS, require_tensorflow_backend


class WarmupDecay(keras.optimizers.schedules.LearningRateSchedule):  # type: ignore[misc]
    """The rate, in float32, as a function of the number of earlier updates.

    `decay_steps` does not include the other phases, and any phase may be empty. The rate then stays at `end`.
    """

    def __init__(
        self,
        peak: float,
        warmup_steps: int,
        decay_steps: int,
        *,
        stable_steps: int = 0,
        start: float = 0.0,
        end: float = 0.0,
        shape: Shape = "cosine",
        power: float = 1.0,
    ):
        require_tensorflow_backend("WarmupDecay")
        self._curve = Curve(peak, warmup_steps, decay_steps, stable_steps, start, end, shape, power)

    def __call__(self, step: Tensor) -> Tensor:
        return self._curve.rate(OPS, lambda count: tf.cast(count, tf.float32), tf.cast(step, tf.int64))

    def get_config(self) -> dict[str, Any]:
        return asdict(self._curve)


keras.saving.register_keras_serializable("stepspec")(WarmupDecay)
