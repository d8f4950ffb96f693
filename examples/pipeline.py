"""A clipper for a pipeline, where each rank has other leaves or none: `stepspec run examples/pipeline.py`."""

import torch

from stepspec.adapters import TORCH, clipping_function
from stepspec.adapters.sharding.torch import sharded


def clip_across_stages(grads, threshold):
    squares = sum((grad.double().square().sum() for grad in grads), torch.zeros((), dtype=torch.float64))
    torch.distributed.all_reduce(squares)
    for grad in grads:
        grad.copy_(grad.double() * (threshold / squares.sqrt()).clamp(max=1))
    return squares.sqrt()


SUBJECTS = [sharded(clipping_function(clip_across_stages, framework=TORCH, returns_norm=True), "pipeline")]
