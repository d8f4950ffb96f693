"""A model under DDP or FSDP2, whose backward pass gives chosen gradients."""

from typing import Any

import torch

from stepspec.adapters import Tensor
from stepspec.adapters.frameworks.torch import default_device
from stepspec.adapters.sharding.torch_tensors import mesh


class Injector(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, weights: list[Tensor]):
        super().__init__()
        for index, weight in enumerate(weights):
            self.register_parameter(f"leaf{index}", torch.nn.Parameter(weight.to(default_device())))

    def forward(self, grads: list[Tensor]) -> Tensor:
        pairs = zip(self.parameters(), grads, strict=True)
        return sum((weight.to(grad.dtype) * grad).to(weight.dtype).sum() for weight, grad in pairs)


def under(engine: str, weights: list[Tensor]) -> Any:
    model = Injector(weights)
    if engine == "ddp":
        return torch.nn.parallel.DistributedDataParallel(model)
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    # Reduce in float32 or wider, so that averaging the same gradient over the ranks leaves it unchanged.
    policy = MixedPrecisionPolicy(reduce_dtype=torch.promote_types(weights[0].dtype, torch.float32))
    return fully_shard(model, mesh=mesh(), mp_policy=policy)
