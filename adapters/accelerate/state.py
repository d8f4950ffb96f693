"""A new Accelerator for each case, which takes some undoing: it keeps its state in singletons."""

from typing import Any

from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState

RESETS = "resets Accelerate's singletons between cases, through private methods"


def forget_earlier_accelerators() -> None:
    AcceleratorState._reset_state(True)
    GradientState._reset_state()


def accelerator_for(device: Any, **options: Any) -> Any:
    forget_earlier_accelerators()
    return Accelerator(cpu=device.type == "cpu", **options)
