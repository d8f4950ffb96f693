"""The singletons and loss scale of an `Accelerator`, which Accelerate and the transformers Trainer share."""

from typing import Any

from stepspec.adapters import StepConfig, Tensor
from stepspec.adapters.torch.parts import scaler_for

RESETS = "resets Accelerate's singletons between cases, through a private attribute"
GIVES_A_SCALER = "gives the Accelerator a GradScaler, since it makes none on a CPU"


def forget_earlier_accelerators() -> None:
    # Accelerate is optional in transformers.
    from accelerate import state

    for name in ("AcceleratorState", "GradientState", "PartialState"):
        # Older releases lack PartialState, and the methods that do this.
        if hasattr(state, name):
            getattr(state, name)._shared_state.clear()


def set_scale(accelerator: Any, config: StepConfig, weights: list[Tensor]) -> None:
    """Where it has made a scaler, that one is kept, and loaded as from a checkpoint."""
    if weights[0].device.type == "cpu":
        accelerator.scaler, accelerator.native_amp = scaler_for(config, weights), True
    else:
        accelerator.scaler.load_state_dict(scaler_for(config, weights).state_dict())
