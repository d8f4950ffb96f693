"""PyTorch's `GradScaler`."""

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


class Training:
    def __init__(self, config: ScalerConfig, weights: list[Tensor], mode: str):
        self.weights = [weight.requires_grad_() for weight in weights]
        self.optimizer = torch.optim.SGD(self.weights, lr=1.0, foreach=mode == "foreach", fused=mode == "fused")
        self.scaler = torch.amp.GradScaler(
            weights[0].device.type,
            init_scale=config.initial_scale,
            growth_interval=config.growth_interval,
            growth_factor=config.growth_factor,
            backoff_factor=config.backoff_factor,
        )
        if not self.scaler.is_enabled():
            raise Unsupported("GradScaler switches itself off on this device")

    def step(self, grads: list[Tensor]) -> Stepped:
        self.optimizer.zero_grad()
        loss = sum((w.to(g.dtype) * g).to(w.dtype).sum() for w, g in zip(self.weights, grads, strict=True))
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return Stepped([weight.detach() for weight in self.weights], self.scaler.get_scale())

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


SUBJECTS = [
    LossScaleSubject(
        "torch.amp.GradScaler",
        Training,
        ScalerVariant(default_floor=None),
        framework=TORCH,
        modes=(Mode("eager", effort=0.5), Mode("foreach", effort=0.2), Mode("fused", effort=0.2)),
        domain=Domain(takes=("initial_scale", "growth_interval", "growth_factor", "backoff_factor")),
        requires=("torch.amp.GradScaler",),
    )
]
