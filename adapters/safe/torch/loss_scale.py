"""The drop-in for `GradScaler`."""

from stepspec.adapters import TORCH, Domain, LossScaleSubject, Mode, ScalerConfig, Stepped, Tensor
from stepspec.adapters.torch.loss_scale import Training
from stepspec.safe import torch as safe


class SafeTraining(Training):
    def __init__(self, config: ScalerConfig, weights: list[Tensor], mode: str):
        super().__init__(config, weights, mode)
        self.scaler = safe.GradScaler(
            weights[0].device.type,
            config.initial_scale,
            config.growth_factor,
            config.backoff_factor,
            config.growth_interval,
            min_scale=config.floor,
            max_scale=config.ceiling,
        )

    def step(self, grads: list[Tensor]) -> Stepped:
        weights, scale, _ = super().step(grads)
        return Stepped(weights, scale, self.scaler.skipped)


SUBJECTS = [
    LossScaleSubject(
        "stepspec.safe.torch.GradScaler",
        SafeTraining,
        framework=TORCH,
        modes=(Mode("eager", effort=0.5), Mode("fused", effort=0.2)),
        domain=Domain(("initial_scale", "growth_interval", "growth_factor", "backoff_factor", "floor", "ceiling")),
    )
]
