"""DeepSpeed's `DynamicLossScaler`, which tracks the scale and leaves the gradients to ZeRO."""

from functools import partial

from deepspeed.runtime.fp16.loss_scaler import DynamicLossScaler

from stepspec.adapters import TORCH, Domain, LossScaleSubject, ScalerConfig, ScalerVariant, Stepped, Tensor
from stepspec.adapters.deepspeed.group import ENVIRONMENT, NO_SHARED_MEMORY, one_rank


class Tracking:
    def __init__(self, refills: bool, config: ScalerConfig, weights: list[Tensor], mode: str):
        one_rank()
        self.scaler = DynamicLossScaler(
            init_scale=config.initial_scale,
            scale_window=config.growth_interval,
            # The class has no default floor; this is that of the engine's configuration.
            min_scale=config.floor or 1,
            delayed_shift=config.hysteresis,
            consecutive_hysteresis=refills,
        )

    def step(self, grads: list[Tensor]) -> Stepped:
        self.scaler.update_scale(not all(grad.isfinite().all() for grad in grads))
        return Stepped((), self.scaler.loss_scale)


SUBJECTS = [
    LossScaleSubject(
        f"deepspeed.DynamicLossScaler{':consecutive-hysteresis' * refills}",
        partial(Tracking, refills),
        ScalerVariant(at_floor="abort", hysteresis="refilled" if refills else "budget"),
        gives_up=(Exception,),
        tracks_only=True,
        framework=TORCH,
        dtypes=("float32",),
        domain=Domain(takes=("initial_scale", "growth_interval", "hysteresis", "floor")),
        cpu_shims=(NO_SHARED_MEMORY,),
        environment=ENVIRONMENT,
    )
    for refills in (False, True)
]
