"""The drop-in schedule, observed through `optax.sgd`."""

from functools import partial
from typing import Any

from stepspec.adapters import JAX, ScheduleConfig
from stepspec.adapters.optax.schedule import MODES, Training
from stepspec.adapters.safe.curves import each_shape, options
from stepspec.safe import jax as safe


def schedule(config: ScheduleConfig) -> Any:
    return safe.warmup_decay(config.peak, start=config.start, end=config.end, **options(config))


SUBJECTS = each_shape(
    "stepspec.safe.jax.warmup_decay",
    partial(Training, schedule),
    framework=JAX,
    dtypes=("float32",),
    modes=MODES,
    seeks=True,
)
