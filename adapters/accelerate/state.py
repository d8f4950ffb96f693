"""A new Accelerator for each case, which takes some undoing: it keeps its state in singletons."""

from typing import Any

from accelerate import Accelerator, state

RESETS = "resets Accelerate's singletons between cases, through a private attribute"


def forget_earlier_accelerators() -> None:
    for name in ("AcceleratorState", "GradientState", "PartialState"):
        # Older releases lack PartialState, and the methods that do this.
        if hasattr(state, name):
            getattr(state, name)._shared_state.clear()


def accelerator_for(device: Any, **options: Any) -> Any:
    forget_earlier_accelerators()
    return Accelerator(cpu=device.type == "cpu", **options)
