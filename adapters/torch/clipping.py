"""PyTorch's clipping functions."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch

from stepspec.adapters import TORCH, ClipConfig, Clipped, ClippingSubject, ClipVariant, Domain, Mode, Tensor

MODES = (Mode("eager"), Mode("foreach"))


def norm(config: ClipConfig, parameters: Iterable[Tensor], grads: list[Tensor], mode: str) -> Any:
    return torch.nn.utils.clip_grad_norm_(parameters, config.threshold, config.order, foreach=mode == "foreach")


def norm_in_two_steps(config: ClipConfig, parameters: Iterable[Tensor], grads: list[Tensor], mode: str) -> Any:
    present = (grad for grad in grads if grad is not None)
    total = torch.nn.utils.get_total_norm(present, config.order, foreach=mode == "foreach")
    torch.nn.utils.clip_grads_with_norm_(parameters, config.threshold, total, foreach=mode == "foreach")
    return total


def value(config: ClipConfig, parameters: Iterable[Tensor], grads: list[Tensor], mode: str) -> Any:
    return torch.nn.utils.clip_grad_value_(parameters, config.threshold, foreach=mode == "foreach")


def clip(
    by: Callable[..., Any], config: ClipConfig, grads: list[Tensor], weights: Iterable[Tensor], mode: str
) -> Clipped:
    parameters = list(weights)
    for grad, parameter in zip(grads, parameters, strict=True):
        parameter.grad = grad
    total = by(config, parameters if isinstance(weights, list) else iter(parameters), grads, mode)
    return Clipped([parameter.grad for parameter in parameters], total)


def _subject(function: str, by: Callable[..., Any], **declared: Any) -> ClippingSubject:
    name = f"torch.nn.utils.{function}"
    return ClippingSubject(
        name, partial(clip, by), takes_iterator=True, framework=TORCH, modes=MODES, requires=(name,), **declared
    )


_BY_NORM = {"variant": ClipVariant(eps=1e-6), "domain": Domain(takes=("threshold", "order")), "returns_norm": True}

SUBJECTS = [
    _subject("clip_grad_norm_", norm, **_BY_NORM),
    _subject("clip_grads_with_norm_", norm_in_two_steps, **_BY_NORM),
    _subject("clip_grad_value_", value, kind="value"),
]
