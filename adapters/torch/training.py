"""The loop that PyTorch's documentation gives for accumulation, mixed precision and clipping."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from stepspec.adapters import (
    TORCH,
    AccumulationSubject,
    Batch,
    Domain,
    Mode,
    Progress,
    StepConfig,
    StepSubject,
    StepVariant,
    Tensor,
    Unsupported,
)


def optimizer_for(config: StepConfig, weights: list[Tensor], mode: str) -> Any:
    kernel = {"foreach": mode == "foreach", "fused": mode == "fused"}
    if config.optimizer == "adamw":
        betas = (config.momentum, config.second_momentum)
        return torch.optim.AdamW(weights, config.rate, betas, config.eps, config.weight_decay, **kernel)
    return torch.optim.SGD(weights, config.rate, config.momentum if config.optimizer == "momentum" else 0.0, **kernel)


def build(config: StepConfig, weights: list[Tensor], mode: str) -> tuple[Any, list[Any], list[Any]]:
    scaler = torch.amp.GradScaler(
        weights[0].device.type,
        init_scale=config.loss_scale or 1.0,
        growth_interval=config.growth_interval,
        enabled=config.loss_scale is not None,
    )
    if config.loss_scale is not None and not scaler.is_enabled():
        raise Unsupported("GradScaler switches itself off on this device")
    optimizers = [optimizer_for(config, weights[i :: config.optimizers], mode) for i in range(config.optimizers)]
    return scaler, optimizers, [torch.optim.lr_scheduler.ExponentialLR(each, config.rate_factor) for each in optimizers]


@contextmanager
def visible_garbage() -> Iterator[None]:
    """Fills uninitialised memory with NaN, so that reading it does not pass by luck."""
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before)


def train(config: StepConfig, weights: list[Tensor], batches: list[Batch], mode: str) -> Iterator[Progress]:
    weights = [weight.requires_grad_() for weight in weights]
    scaler, optimizers, schedulers = build(config, weights, mode)
    for number, batch in enumerate(batches, 1):
        if batch.resume:
            saved = copy.deepcopy([part.state_dict() for part in (scaler, *optimizers, *schedulers)])
            scaler, optimizers, schedulers = build(config, weights, mode)
            for part, state in zip((scaler, *optimizers, *schedulers), saved, strict=True):
                part.load_state_dict(state)
        if batch.zero_weights:
            for weight in weights:
                weight.detach().zero_()
        loss = sum((weight * grad).float().sum() for weight, grad in zip(weights, batch.grads, strict=True))
        scaler.scale(loss / config.accumulate).backward()
        if number % config.accumulate == 0:
            for optimizer, scheduler in zip(optimizers, schedulers, strict=True):
                if config.clip_norm is not None:
                    scaler.unscale_(optimizer)
                    torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], config.clip_norm)
                with visible_garbage():
                    scaler.step(optimizer)
                scheduler.step()
                optimizer.zero_grad()
            scaler.update()
        yield Progress([weight.detach().clone() for weight in weights], scale=scaler.get_scale())


_TAKES = ("accumulate", "optimizer", "rate", "rate_factor", "clip_norm")

SUBJECTS = [
    AccumulationSubject(
        "torch.Tensor.backward:accumulation",
        train,
        StepVariant(short_window="carry", overflow="propagate"),
        resumes="between-windows",
        framework=TORCH,
        dtypes=("float16", "bfloat16", "float32"),
        modes=(Mode("eager", effort=0.5),),
        domain=Domain(_TAKES),
    ),
    StepSubject(
        "torch.amp.GradScaler:step",
        train,
        StepVariant(short_window="carry", schedule_clock="attempts"),
        reports=("scale",),
        resumes="between-windows",
        framework=TORCH,
        modes=(Mode("eager", effort=0.5), Mode("foreach", effort=0.3), Mode("fused", effort=0.5)),
        domain=Domain((*_TAKES, "loss_scale", "growth_interval", "optimizers")),
        requires=("torch.amp.GradScaler",),
    ),
]
