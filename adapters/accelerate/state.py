"""Builds a new Accelerator for each case, after clearing the singletons in which Accelerate keeps its state."""

from typing import Any

from accelerate import Accelerator

from stepspec.adapters.torch.accelerated import forget_earlier_accelerators


def accelerator_for(device: Any, **options: Any) -> Any:
    forget_earlier_accelerators()
    return Accelerator(cpu=device.type == "cpu", **options)
