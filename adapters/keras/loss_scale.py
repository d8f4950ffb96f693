"""Keras's `LossScaleOptimizer`."""

from typing import Any

import keras

from stepspec.adapters import LossScaleSubject, ScalerConfig, ScalerVariant, Stepped, Tensor
from stepspec.adapters.keras.backend import FRAMEWORK, Resumable, compiled, modes, stepper


class Training(Resumable):
    def __init__(self, config: ScalerConfig, weights: list[Tensor], mode: str):
        self.variables = [keras.Variable(weight) for weight in weights]
        self.compile = lambda optimizer: stepper(optimizer, self.variables, mode)
        self.unscaler: Any = None
        self.execution = mode
        inner = keras.optimizers.SGD(1.0)
        self.start(keras.optimizers.LossScaleOptimizer(inner, config.initial_scale, config.growth_interval))

    def step(self, grads: list[Tensor]) -> Stepped:
        # scale_loss is linear, so scaling the gradients equals backpropagating the scaled loss, on every backend.
        seed = self.optimizer.scale_loss(1.0)
        self.apply([keras.ops.cast(keras.ops.cast(seed, g.dtype) * g, "float32") for g in grads])
        return Stepped([v.value * 1 for v in self.variables], self.optimizer.scale_loss(1.0))

    def unscale(self, grads: list[Tensor]) -> Any:
        if self.unscaler is None:
            # Only the benchmarks call this method, to time these two parts of the optimizer's `apply`.
            unscale, check = self.optimizer._unscale_grads, self.optimizer.check_finite
            self.unscaler = compiled(lambda grads: (unscale(grads, self.variables), check(grads)), self.execution)
        return self.unscaler(grads)


SUBJECTS = [
    LossScaleSubject(
        "keras.optimizers.LossScaleOptimizer",
        Training,
        ScalerVariant(default_floor=None),
        framework=FRAMEWORK,
        environment=("KERAS_BACKEND",),
        dtypes=("float16", "float32"),
        modes=modes(0.1, 0.05),
    )
]
