"""timm's `NativeScaler`, called as its training script calls it."""

import copy
import inspect
from collections.abc import Iterator
from typing import Any

from stepspec.adapters import (
    TORCH,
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
from stepspec.adapters.timm.package import SHIMS, timm_module
from stepspec.adapters.torch.parts import copies_of, loss_of, optimizer_for


def native_scaler(device: Any) -> Any:
    kind = timm_module("utils.cuda").NativeScaler
    if "device" in inspect.signature(kind).parameters:
        return kind(device.type)
    if device.type != "cuda" or "need_update" not in inspect.signature(kind.__call__).parameters:
        raise Unsupported("this release scales on CUDA alone, or cannot accumulate")
    return kind()


def train(config: StepConfig, weights: list[Tensor], batches: list[Batch], mode: str) -> Iterator[Progress]:
    weights = [weight.requires_grad_() for weight in weights]
    scaler, optimizer = native_scaler(weights[0].device), optimizer_for(config, weights, mode)
    for number, batch in enumerate(batches, 1):
        if batch.resume:
            saved = copy.deepcopy((scaler.state_dict(), optimizer.state_dict()))
            scaler, optimizer = native_scaler(weights[0].device), optimizer_for(config, weights, mode)
            scaler.load_state_dict(saved[0])
            optimizer.load_state_dict(saved[1])
        loss, updates = loss_of(weights, batch.grads) / config.accumulate, number % config.accumulate == 0
        scaler(loss, optimizer, config.clip_norm, parameters=weights, need_update=updates)
        if updates:
            optimizer.zero_grad()
        yield Progress(copies_of(weights))


SUBJECTS = [
    StepSubject(
        "timm.utils.NativeScaler",
        train,
        StepVariant(short_window="carry"),
        resumes="between-windows",
        framework=TORCH,
        modes=(Mode("eager", effort=0.5),),
        domain=Domain(("accumulate", "optimizer", "rate", "clip_norm"), {"loss_scale": 65536.0}),
        shims=SHIMS,
    )
]
