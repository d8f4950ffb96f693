"""PyTorch's clipping functions."""

from collections.abc import Callable
from typing import Any

import torch

from stepspec.adapters import TORCH, ClipConfig, Clipped, ClippingSubject, ClipVariant, Domain, Mode, Tensor

MODES = (Mode("eager"), Mode("foreach"))


def attach(grads: list[Tensor], weights: list[Tensor]) -> Any:
    """A generator of parameters, as `model.parameters()` is."""
    for grad, weight in zip(grads, weights, strict=True):
        weight.grad = grad
    return (weight for weight in weights)


def clip_norm(config: ClipConfig, grads: list[Tensor], weights: list[Tensor], mode: str) -> Clipped:
    parameters = attach(grads, weights)
    norm = torch.nn.utils.clip_grad_norm_(parameters, config.threshold, config.order, foreach=mode == "foreach")
    return Clipped([weight.grad for weight in weights], norm)


def clip_with_norm(config: ClipConfig, grads: list[Tensor], weights: list[Tensor], mode: str) -> Clipped:
    present = [grad for grad in grads if grad is not None]
    norm = torch.nn.utils.get_total_norm(present, config.order, foreach=mode == "foreach")
    torch.nn.utils.clip_grads_with_norm_(attach(grads, weights), config.threshold, norm, foreach=mode == "foreach")
    return Clipped([weight.grad for weight in weights], norm)


def clip_value(config: ClipConfig, grads: list[Tensor], weights: list[Tensor], mode: str) -> Clipped:
    torch.nn.utils.clip_grad_value_(attach(grads, weights), config.threshold, foreach=mode == "foreach")
    return Clipped([weight.grad for weight in weights])


def _subject(function: str, call: Callable[..., Clipped], **declared: Any) -> ClippingSubject:
    name = f"torch.nn.utils.{function}"
    return ClippingSubject(name, call, framework=TORCH, modes=MODES, requires=(name,), **declared)


_BY_NORM = {"variant": ClipVariant(eps=1e-6), "domain": Domain(takes=("threshold", "order")), "returns_norm": True}

SUBJECTS = [
    _subject("clip_grad_norm_", clip_norm, **_BY_NORM),
    _subject("clip_grads_with_norm_", clip_with_norm, **_BY_NORM),
    _subject("clip_grad_value_", clip_value, kind="value"),
]
