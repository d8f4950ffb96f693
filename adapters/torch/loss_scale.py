"""PyTorch's `GradScaler`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from stepspec.adapters import (
    TORCH,
    Domain,
    LossScaleSubject,
    Mode,
    ScalerConfig,
    ScalerVariant,
    Stepped,
    Tensor,
    Unsupported,
)
from stepspec.adapters.frameworks.torch import default_device


def settings(config: ScalerConfig) -> dict[str, Any]:
    return {
        "init_scale": config.initial_scale,
        "growth_interval": config.growth_interval,
        "growth_factor": config.growth_factor,
        "backoff_factor": config.backoff_factor,
    }


def grad_scaler(config: ScalerConfig, device: str) -> Any:
    return torch.amp.GradScaler(device, **settings(config))


def enabled(scaler: Any) -> Any:
    if not scaler.is_enabled():
        raise Unsupported("GradScaler switches itself off on this device")
    return scaler


class Training:
    def __init__(self, make: Callable[..., Any], config: ScalerConfig, weights: list[Tensor], mode: str):
        self.weights = [weight.requires_grad_() for weight in weights]
        self.optimizer = torch.optim.SGD(
            [{"params": self.weights}], lr=1.0, foreach=mode == "foreach", fused=mode == "fused"
        )
        self.scaler = enabled(make(config, default_device().type))

    def step(self, grads: list[Tensor]) -> Stepped:
        self.optimizer.zero_grad()
        terms = [(w.to(g.dtype) * g).to(w.dtype).sum() for w, g in zip(self.weights, grads, strict=True)]
        # A pipeline's stage may have no loss.
        if terms:
            self.scaler.scale(sum(terms)).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return Stepped(
            [weight.detach() for weight in self.weights], self.scaler.get_scale(), getattr(self.scaler, "skipped", None)
        )

    def unscale(self, grads: list[Tensor]) -> tuple[list[Tensor], None]:
        for weight, grad in zip(self.weights, grads, strict=True):
            weight.grad = grad
        self.scaler.scale(grads[0].new_zeros(()))
        self.scaler.unscale_(self.optimizer)
        self.scaler.update()
        return grads, None

    def save(self) -> Any:
        return self.scaler.state_dict()

    def load(self, saved: Any) -> None:
        self.scaler.load_state_dict(saved)


class Restarting(Training):
    """Resumes into a scaler built with the defaults, because the saved state includes the settings."""

    def load(self, saved: Any) -> None:
        self.scaler = torch.amp.GradScaler(default_device().type)
        self.scaler.load_state_dict(saved)


SUBJECTS = [
    LossScaleSubject(
        "torch.amp.GradScaler",
        partial(Restarting, grad_scaler),
        ScalerVariant(default_floor=None),
        framework=TORCH,
        modes=(Mode("eager", effort=0.5), Mode("foreach", effort=0.2), Mode("fused", effort=0.2)),
        domain=Domain(takes=("initial_scale", "growth_interval", "growth_factor", "backoff_factor")),
        requires=("torch.amp.GradScaler",),
    )
]
