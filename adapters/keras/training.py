"""Accumulation, clipping and weight averaging inside a Keras optimizer, alone and under `LossScaleOptimizer`."""

from collections.abc import Iterator
from typing import Any

import keras

from stepspec.adapters import AccumulationSubject, Batch, Domain, Progress, StepConfig, StepSubject, StepVariant, Tensor
from stepspec.adapters.keras.backend import FRAMEWORK, Resumable, modes, stepper


def optimizer_for(config: StepConfig) -> Any:
    decaying = config.rate_factor != 1
    rate = keras.optimizers.schedules.ExponentialDecay(config.rate, 1, config.rate_factor) if decaying else config.rate
    options = {
        "gradient_accumulation_steps": config.accumulate if config.accumulate > 1 else None,
        "global_clipnorm": config.clip_norm,
        **({} if config.average is None else {"use_ema": True, "ema_momentum": config.average}),
    }
    if config.optimizer == "adamw":
        inner = keras.optimizers.AdamW(
            rate, config.weight_decay, config.momentum, config.second_momentum, config.eps, **options
        )
    else:
        inner = keras.optimizers.SGD(rate, config.momentum if config.optimizer == "momentum" else 0.0, **options)
    if config.loss_scale is None:
        return inner
    return keras.optimizers.LossScaleOptimizer(inner, config.loss_scale, config.growth_interval)


class Loop(Resumable):
    def __init__(self, config: StepConfig, weights: list[Tensor], mode: str):
        self.variables = [
            keras.Variable(weight, dtype=keras.backend.standardize_dtype(weight.dtype)) for weight in weights
        ]
        self.compile = lambda optimizer: stepper(optimizer, self.variables, mode)
        self.start(optimizer_for(config))


def train(config: StepConfig, weights: list[Tensor], batches: list[Batch], mode: str) -> Iterator[Progress]:
    loop = Loop(config, weights, mode)
    for batch in batches:
        if batch.resume:
            loop.load(loop.save())
        if batch.zero_weights:
            for variable in loop.variables:
                variable.assign(keras.ops.zeros(variable.shape, variable.dtype))
        # scale_loss is linear, so this is the backward pass of the scaled loss on every backend.
        loop.apply([loop.optimizer.scale_loss(grad) for grad in batch.grads])
        average = [variable.value * 1 for variable in loop.optimizer.variables if variable.name.endswith("average")]
        counter = keras.ops.convert_to_numpy(loop.optimizer.iterations)
        yield Progress([v.value * 1 for v in loop.variables], counter=counter, average=average or None)


_TAKES = ("accumulate", "optimizer", "rate", "rate_factor", "clip_norm")
_COMMON: dict[str, Any] = {
    "resumes": "anywhere",
    "framework": FRAMEWORK,
    "modes": modes(0.1, 0.05),
    "environment": ("KERAS_BACKEND",),
}

SUBJECTS = [
    AccumulationSubject(
        "keras.optimizers.Optimizer:accumulation",
        train,
        StepVariant(short_window="carry", overflow="propagate", schedule_clock="micro-batches"),
        dtypes=("float16", "bfloat16", "float32"),
        domain=Domain((*_TAKES, "average")),
        **_COMMON,
    ),
    StepSubject(
        "keras.optimizers.LossScaleOptimizer:step",
        train,
        StepVariant(short_window="carry", overflow="drop-micro-batch", schedule_clock="micro-batches"),
        reports=("counter",),
        domain=Domain((*_TAKES, "loss_scale", "growth_interval")),
        **_COMMON,
    ),
]
