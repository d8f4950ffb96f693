"""The drop-in schedule, observed through Keras's SGD."""

from functools import partial
from typing import Any

from stepspec.adapters import TENSORFLOW, ScheduleConfig
from stepspec.adapters.keras.backend import modes
from stepspec.adapters.keras.schedule import Training
from stepspec.adapters.safe.curves import each_shape, options
from stepspec.safe import tensorflow as safe


def schedule(config: ScheduleConfig) -> Any:
    return safe.WarmupDecay(config.peak, start=config.start, end=config.end, **options(config))


SUBJECTS = each_shape(
    "stepspec.safe.tensorflow.WarmupDecay",
    partial(Training, schedule),
    framework=TENSORFLOW,
    dtypes=("float32",),
    modes=modes(0.15, 0.05),
    seeks=True,
)
