"""The drop-in noise-scale meter."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from stepspec.adapters import TORCH, Domain, MicroBatch, Mode, NoiseConfig, NoiseScaleSubject, Reading
from stepspec.adapters.safe.torch.modes import in_mode
from stepspec.adapters.torch.ranks import across_ranks, model_for
from stepspec.safe import torch as safe


def add(meter: Any, size: int) -> None:
    meter.add(size)


def finish(meter: Any) -> Any:
    return meter.finish()


def measure(config: NoiseConfig, windows: list[list[MicroBatch]], mode: str) -> Iterator[Reading]:
    model = model_for(windows[0][0].grads)
    group = torch.distributed.group.WORLD if config.replicas > 1 else None
    meter = safe.NoiseScaleMeter(model.parameters(), config.decay, group=group)
    for window in windows:
        for batch in window:
            if mode == "backward":
                model(batch.grads).backward()
            else:
                for parameter, grad in zip(model, batch.grads, strict=True):
                    parameter.grad = grad
            in_mode(add, mode)(meter, batch.size)
        reading = finish(meter) if config.replicas > 1 else in_mode(finish, mode)(meter)
        model.zero_grad()
        yield Reading(reading.scale, reading.signal, reading.noise, reading.status)


SUBJECTS = [
    NoiseScaleSubject(
        "stepspec.safe.torch.NoiseScaleMeter",
        partial(across_ranks, measure),
        takes_sizes=True,
        framework=TORCH,
        modes=(Mode("eager"), Mode("backward", effort=0.3), Mode("compile", compiled=True, effort=0.02)),
        domain=Domain(takes=("decay", "replicas"), bounds={"replicas": (1, 2)}),
    )
]
