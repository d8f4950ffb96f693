"""Clipping by the global norm, in place."""

from collections.abc import Iterable
from typing import Any

import torch

from stepspec.safe.shared.arguments import require, require_threshold
from stepspec.safe.shared.norm import clipping_factors
from stepspec.safe.shared.operations import Tensor
from stepspec.safe.torch.operations import OPS, may_branch
from stepspec.safe.torch.shards import Batch, as_list, batches_of, global_norm, gradients_of


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
    *,
    group: Any = None,
) -> Tensor:
    """Multiply the gradients by `min(1, max_norm / norm)`, and return the norm as float32, or float64 if one is.

    It takes the arguments of `torch.nn.utils.clip_grad_norm_`, and ignores `foreach`. Gradients may be sparse or
    DTensors. `group` is a process group whose ranks hold different parameters, as the stages of a pipeline do.
    A NaN or infinity makes every gradient NaN.
    """
    max_norm, norm_type = float(max_norm), float(norm_type)
    require_threshold("max_norm", max_norm)
    require(norm_type >= 1, "norm_type", norm_type, "at least 1")
    with torch.no_grad():
        batches = batches_of(gradients_of(as_list(parameters)))
        norm = global_norm(batches, norm_type, group)
        if error_if_nonfinite and not norm.count.isfinite():
            raise RuntimeError("the gradients hold a NaN or an infinity; error_if_nonfinite=False lets it through")
        threshold = torch.full_like(norm.count, max_norm)
        factors = clipping_factors(OPS, norm, threshold, torch.finfo(norm.count.dtype).tiny)
        for batch in batches:
            if batch.leaves:
                _multiply(batch, *(factor.to(batch.device) for factor in factors))
        wide = any(batch.dtype == torch.float64 for batch in batches)
        return (norm.unit * norm.count).to(torch.float64 if wide else torch.float32)


def _multiply(batch: Batch, first: Tensor, second: Tensor) -> None:
    if may_branch(batch.device):
        factor, working = first * second, torch.promote_types(batch.dtype, torch.float32)
        for each in () if factor == 1 else (first, second) if factor < torch.finfo(working).tiny else (factor,):
            # Backwards, since the leaves that were read last are still in the cache. A float would be rounded to half.
            torch._foreach_mul_(batch.leaves[::-1], each.to(working))
        return
    for factor in (first, second) if batch.dtype.itemsize == first.dtype.itemsize else (first * second,):
        for leaf in batch.leaves:
            # With a dimension each, the product is taken in the factor's dtype. A 0-d one would be narrowed first.
            leaf[None].mul_(factor[None])
