"""PyTorch's spelling of the shared operations, and what a device can do."""

from typing import Any

import torch

from stepspec.safe.shared.operations import Operations

OPS = Operations(torch.where, torch.clamp, torch.isfinite, torch.sqrt, torch.sin)


def widest(device: Any) -> Any:
    return torch.float32 if device.type == "mps" else torch.float64


def may_branch(device: Any) -> bool:
    """Whether reading a value is free. Elsewhere it would stall the device, or break the compiled graph."""
    return bool(device.type == "cpu" and not torch.compiler.is_compiling())
