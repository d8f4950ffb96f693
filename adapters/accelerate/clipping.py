"""The Accelerator's clipping methods."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch

from stepspec.adapters import TORCH, ClipConfig, ClippingSubject, ClipVariant, Domain, Tensor
from stepspec.adapters.accelerate.state import accelerator_for
from stepspec.adapters.torch.accelerated import RESETS
from stepspec.adapters.torch.clipping import clip


def by_norm(config: ClipConfig, parameters: Iterable[Tensor], grads: list[Tensor], mode: str) -> Any:
    return accelerator_for(torch.get_default_device()).clip_grad_norm_(parameters, config.threshold, config.order)


def by_value(config: ClipConfig, parameters: Iterable[Tensor], grads: list[Tensor], mode: str) -> Any:
    return accelerator_for(torch.get_default_device()).clip_grad_value_(parameters, config.threshold)


_COMMON: dict[str, Any] = {"takes_iterator": True, "framework": TORCH, "shims": (RESETS,)}

SUBJECTS = [
    ClippingSubject(
        "accelerate.Accelerator.clip_grad_norm_",
        partial(clip, by_norm),
        variant=ClipVariant(eps=1e-6),
        domain=Domain(takes=("threshold", "order")),
        returns_norm=True,
        **_COMMON,
    ),
    ClippingSubject("accelerate.Accelerator.clip_grad_value_", partial(clip, by_value), kind="value", **_COMMON),
]
