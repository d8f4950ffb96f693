"""The drop-in for Keras's `LossScaleOptimizer`."""

import keras

from stepspec.adapters import TENSORFLOW, Domain, LossScaleSubject, ScalerConfig, Tensor
from stepspec.adapters.keras.backend import modes
from stepspec.adapters.keras.loss_scale import Training
from stepspec.safe import tensorflow as safe


class SafeTraining(Training):
    def __init__(self, config: ScalerConfig, weights: list[Tensor], mode: str):
        super().__init__(config, weights, mode)
        self.start(
            safe.LossScaleOptimizer(
                keras.optimizers.SGD(1.0),
                config.initial_scale,
                config.growth_interval,
                min_scale=config.floor,
                max_scale=config.ceiling,
            )
        )


SUBJECTS = [
    LossScaleSubject(
        "stepspec.safe.tensorflow.LossScaleOptimizer",
        SafeTraining,
        framework=TENSORFLOW,
        dtypes=("float16", "float32"),
        modes=modes(0.1, 0.05),
        domain=Domain(("initial_scale", "growth_interval", "floor", "ceiling")),
    )
]
