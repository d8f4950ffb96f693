"""The drop-in clipping and loss scale under `MirroredStrategy`."""

from typing import Any

import keras

from stepspec.adapters import ClipConfig, ScalerConfig
from stepspec.adapters.keras.sharded import subjects
from stepspec.adapters.safe.tensorflow.training import SGD
from stepspec.safe import tensorflow as safe


def safe_sgd(config: ClipConfig) -> Any:
    return SGD(1.0, global_clipnorm=config.threshold)


def safe_optimizer(config: ScalerConfig) -> Any:
    return safe.LossScaleOptimizer(keras.optimizers.SGD(1.0), config.initial_scale, config.growth_interval)


SUBJECTS = subjects(
    "stepspec.safe.tensorflow.SafeClipping",
    safe_sgd,
    "stepspec.safe.tensorflow.LossScaleOptimizer",
    safe_optimizer,
    1.0,
)
