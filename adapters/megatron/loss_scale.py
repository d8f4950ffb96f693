"""Megatron Core's `DynamicGradScaler`, which tracks the scale and leaves the gradients to its optimizer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from megatron.core.optimizer.grad_scaler import DynamicGradScaler

from stepspec.adapters import TORCH, Domain, LossScaleSubject, ScalerConfig, Stepped, Tensor


class OnDevice(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Redirects to `device` the tensors that the scaler hard-codes to CUDA."""

    def __init__(self, device: Any):
        super().__init__()
        self.device = device

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.cuda:
            return args[0].to(self.device)
        return function(*args, **(kwargs or {}) | ({"device": self.device} if function is torch.tensor else {}))


@contextmanager
def on(device: Any) -> Iterator[None]:
    if device.type == "cuda":
        yield
    else:
        with OnDevice(device), mock.patch("torch.cuda.current_device", return_value=0):
            yield


class Tracking:
    def __init__(self, config: ScalerConfig, weights: list[Tensor], mode: str):
        self.device = weights[0].device
        with on(self.device):
            self.scaler = DynamicGradScaler(
                config.initial_scale,
                # The class has no default floor, so use the default of Megatron's OptimizerConfig.
                config.floor or 1.0,
                config.growth_factor,
                config.backoff_factor,
                config.growth_interval,
                config.hysteresis,
            )

    def step(self, grads: list[Tensor]) -> Stepped:
        self.scaler.update(not all(grad.isfinite().all() for grad in grads))
        return Stepped((), self.scaler.scale)

    def save(self) -> Any:
        return self.scaler.state_dict()

    def load(self, saved: Any) -> None:
        with on(self.device):
            self.scaler.load_state_dict(saved)


SUBJECTS = [
    LossScaleSubject(
        "megatron.core.DynamicGradScaler",
        Tracking,
        tracks_only=True,
        framework=TORCH,
        dtypes=("float32",),
        domain=Domain(
            takes=("initial_scale", "growth_interval", "growth_factor", "backoff_factor", "hysteresis", "floor")
        ),
        cpu_shims=("puts the scaler's tensors on the chosen device, where it names CUDA",),
    )
]
