"""TensorFlow's own loss scaler, in `tf.compat.v1`. The `keras` target covers the one in `tf.keras`."""

import tempfile
from dataclasses import replace
from typing import Any

import tensorflow as tf

from stepspec.adapters import TENSORFLOW, Domain, LossScaleSubject, ScalerConfig, Stepped, Tensor
from stepspec.adapters.sharding.tensorflow import on_replicas, sharded
from stepspec.adapters.tensorflow.modes import in_mode, modes


class Training:
    def __init__(self, config: ScalerConfig, weights: list[Tensor], mode: str):
        self.weights = [tf.Variable(weight) for weight in weights]
        self.scale = tf.compat.v1.mixed_precision.DynamicLossScale(
            config.initial_scale, config.growth_interval, config.growth_factor
        )
        self.optimizer = tf.compat.v1.mixed_precision.MixedPrecisionLossScaleOptimizer(
            tf.compat.v1.train.GradientDescentOptimizer(1.0), self.scale
        )
        self.apply = in_mode(self.minimize, mode)

    def minimize(self, grads: list[Tensor]) -> None:
        def loss() -> Tensor:
            products = [tf.cast(w, g.dtype) * g for w, g in zip(self.weights, grads, strict=True)]
            return sum(tf.reduce_sum(tf.cast(product, tf.float32)) for product in products)

        self.optimizer.minimize(loss, var_list=self.weights)

    def step(self, grads: list[Tensor]) -> Stepped:
        self.apply(grads)
        return Stepped([tf.identity(weight) for weight in self.weights], self.scale())

    def save(self) -> Any:
        folder = tempfile.TemporaryDirectory()
        return folder, tf.train.Checkpoint(scale=self.scale).write(f"{folder.name}/scale")

    def load(self, saved: Any) -> None:
        with saved[0]:
            tf.train.Checkpoint(scale=self.scale).read(saved[1]).assert_consumed()


class OnReplicas(Training):
    def __init__(self, config: ScalerConfig, weights: list[Tensor], mode: str):
        super().__init__(config, weights, mode)
        self.apply = on_replicas(self.minimize)

    def step(self, grads: list[Tensor]) -> Stepped:
        self.apply(grads)
        return Stepped(self.weights, self.scale())


SUBJECTS = [
    LossScaleSubject(
        "tf.compat.v1.mixed_precision.DynamicLossScale",
        Training,
        framework=TENSORFLOW,
        dtypes=("float16", "float32"),
        modes=modes(0.15, 0.05),
        domain=Domain(
            takes=("initial_scale", "growth_interval", "growth_factor"),
            tied={"backoff_factor": lambda c: 1 / c.growth_factor},
        ),
    )
]
SUBJECTS.append(sharded(replace(SUBJECTS[0], build=OnReplicas, dtypes=("float32",))))
