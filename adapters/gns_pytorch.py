"""gns-pytorch's `compute_gns`, whose groups are single examples."""

from collections.abc import Iterator
from functools import partial

import torch
from gns_pytorch import compute_gns

from stepspec.adapters import TORCH, Domain, MicroBatch, Mode, NoiseConfig, NoiseScaleSubject, Reading
from stepspec.adapters.torch.ranks import across_ranks, model_for


def measure(config: NoiseConfig, windows: list[list[MicroBatch]], mode: str) -> Iterator[Reading]:
    model = model_for(windows[0][0].grads)
    for window in windows:
        batched = [torch.stack(leaves) for leaves in zip(*(example.grads for example in window), strict=True)]
        losses = sum((weight * grads).sum(1) for weight, grads in zip(model, batched, strict=True))
        yield Reading(compute_gns(losses, model, param_percentage=1.0, batch_percentage=1.0, use_vmap=mode == "vmap"))


SUBJECTS = [
    NoiseScaleSubject(
        "gns_pytorch.compute_gns",
        partial(across_ranks, measure),
        framework=TORCH,
        modes=(Mode("eager", effort=0.5), Mode("vmap", effort=0.5)),
        domain=Domain(takes=("replicas",), bounds={"replicas": (1, 2)}),
        rejects=(AssertionError,),
    )
]
