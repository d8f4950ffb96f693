"""The drop-in for `GradScaler`."""

from functools import partial
from typing import Any

from stepspec.adapters import TORCH, Domain, LossScaleSubject, Mode, ScalerConfig
from stepspec.adapters.torch.loss_scale import Training, settings
from stepspec.safe import torch as safe


def safe_scaler(config: ScalerConfig, device: str, group: Any = None) -> Any:
    return safe.GradScaler(device, **settings(config), min_scale=config.floor, max_scale=config.ceiling, group=group)


SUBJECTS = [
    LossScaleSubject(
        "stepspec.safe.torch.GradScaler",
        partial(Training, safe_scaler),
        framework=TORCH,
        modes=(Mode("eager", effort=0.5), Mode("fused", effort=0.2)),
        domain=Domain(("initial_scale", "growth_interval", "growth_factor", "backoff_factor", "floor", "ceiling")),
    )
]
