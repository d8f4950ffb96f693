"""Resets an `Accelerator`'s singletons and sets its loss scale, for the Accelerate and transformers adapters."""

from typing import Any

from stepspec.adapters import StepConfig, Tensor
from stepspec.adapters.torch.parts import scaler_for

RESETS = "resets Accelerate's singletons between cases, through a private attribute"
GIVES_A_SCALER = "gives the Accelerator a GradScaler, since it makes none on a CPU"


def forget_earlier_accelerators() -> None:
    # A local import, because transformers can be installed without Accelerate.
    from accelerate import state

    for name in ("AcceleratorState", "GradientState", "PartialState"):
        # Older releases lack PartialState and the reset methods, so clear the shared state directly.
        if hasattr(state, name):
            getattr(state, name)._shared_state.clear()


def set_scale(accelerator: Any, config: StepConfig, weights: list[Tensor]) -> None:
    """Set the loss scale. On a CPU, give the Accelerator a scaler. Elsewhere, load the state into its own scaler."""
    if weights[0].device.type == "cpu":
        accelerator.scaler, accelerator.native_amp = scaler_for(config, weights), True
    else:
        accelerator.scaler.load_state_dict(scaler_for(config, weights).state_dict())
