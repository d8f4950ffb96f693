"""flax's `DynamicScale`, alone and around an optax optimizer."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from flax import serialization
from flax.training.dynamic_scale import DynamicScale

from stepspec.adapters import (
    JAX,
    Domain,
    LossScaleSubject,
    Mode,
    ScalerConfig,
    ScalerVariant,
    StepConfig,
    Stepped,
    Tensor,
    reuse,
)
from stepspec.adapters.optax.training import under_a_scaler


def loss(weights: list[Tensor], grads: list[Tensor]) -> Tensor:
    return sum((w.astype(g.dtype) * g).astype(jnp.float32).sum() for w, g in zip(weights, grads, strict=True))


def differentiate(scaler: Any, weights: list[Tensor], grads: list[Tensor]) -> Any:
    """Differentiate with `has_aux=True`, because flax scales the loss in a separate branch for that option."""
    scaler, finite, _, unscaled = scaler.value_and_grad(lambda w: (loss(w, grads), None), has_aux=True)(weights)
    return scaler, unscaled, finite


def scaling(config: StepConfig) -> tuple[Any, Any]:
    return DynamicScale(scale=config.loss_scale, growth_interval=config.growth_interval), differentiate


def train_step(scaler: Any, weights: list[Tensor], grads: list[Tensor]) -> Any:
    scaler, finite, _, unscaled = scaler.value_and_grad(loss)(weights, grads)
    return scaler, [jnp.where(finite, w - g, w) for w, g in zip(weights, unscaled, strict=True)], ~finite


@reuse
def stepper(mode: str) -> Any:
    return jax.jit(train_step) if mode == "jit" else train_step


class Training:
    def __init__(self, config: ScalerConfig, weights: list[Tensor], mode: str):
        self.weights, self.apply = weights, stepper(mode)
        self.scaler = DynamicScale(
            scale=config.initial_scale,
            growth_interval=config.growth_interval,
            growth_factor=config.growth_factor,
            backoff_factor=config.backoff_factor,
            **({} if config.floor is None else {"minimum_scale": config.floor}),
        )

    def step(self, grads: list[Tensor]) -> Stepped:
        self.scaler, self.weights, skipped = self.apply(self.scaler, self.weights, grads)
        return Stepped(self.weights, self.scaler.scale, skipped)

    def save(self) -> Any:
        return serialization.to_bytes(self.scaler)

    def load(self, saved: Any) -> None:
        self.scaler = serialization.from_bytes(self.scaler, saved)


_TAKES = ("initial_scale", "growth_interval", "growth_factor", "backoff_factor")
_HAS_FLOOR = any(field.name == "minimum_scale" for field in dataclasses.fields(DynamicScale))

SUBJECTS = [
    LossScaleSubject(
        "flax.training.dynamic_scale.DynamicScale",
        Training,
        ScalerVariant(default_floor=None, at_top="clamp"),
        framework=JAX,
        dtypes=("float16", "bfloat16", "float32"),
        modes=(Mode("eager", effort=0.2), Mode("jit", compiled=True, effort=0.5)),
        domain=Domain(takes=(*_TAKES, "floor") if _HAS_FLOOR else _TAKES),
    ),
    under_a_scaler("flax.training.dynamic_scale.DynamicScale:step", scaling),
]
