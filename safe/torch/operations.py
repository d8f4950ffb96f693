"""The shared operations in PyTorch, and what a device can do."""

from typing import Any

import torch

from stepspec.safe.shared.operations import Operations

OPS = Operations(torch.where, torch.clamp, torch.isfinite, torch.sqrt, torch.sin)


def widest(device: Any) -> Any:
    """Return the widest floating-point dtype that the device has."""
    return torch.float32 if device.type == "mps" else torch.float64


def may_branch(device: Any) -> bool:
    """Whether Python may branch on a tensor's value: only on a CPU, where that needs no sync, and not compiled."""
    return bool(device.type == "cpu" and not torch.compiler.is_compiling())
