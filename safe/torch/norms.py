"""The norm of dense tensors on one device, over each dtype's whole range."""

import math
from collections.abc import Sequence

import torch
from torch.linalg import vector_norm

from stepspec.safe.shared.norm import LEAST_TRUSTED_SUM, Norm
from stepspec.safe.shared.operations import Tensor
from stepspec.safe.torch.operations import may_branch, widest

# PyTorch's CPU norm keeps a few running sums, which lose accuracy over a long tensor. So reduce rows of this length.
_ROW = 4096
# Half-precision rows are cast to float32 a block at a time, so that the copy stays in the cache.
_BLOCK_ROWS = 64


def norm_of(leaves: Sequence[Tensor], order: float) -> Norm:
    """Return the p-norm of one or more non-empty leaves that share a dtype and a device."""
    device, dtype = leaves[0].device, leaves[0].dtype
    if may_branch(device) and order != math.inf:
        norm = _blockwise_norm(leaves, order)
        if math.pow(LEAST_TRUSTED_SUM, 1 / order) <= float(norm) < math.inf:
            return Norm(norm, torch.ones_like(norm))
    elif order in (1, 2) and dtype != torch.float64 == widest(device):
        # float64 holds the square of any narrower number, so one pass will do.
        norm = vector_norm(torch.stack(torch._foreach_norm(leaves, order, dtype=torch.float64)), order)
        return _scaled_norm(norm, [norm], order)
    peak = torch.stack(torch._foreach_norm(leaves, math.inf)).max().to(widest(device))
    return _scaled_norm(peak, [peak] if order == math.inf else leaves, order)


def combined(norms: Sequence[Norm], order: float) -> Norm:
    """Return the p-norm of a vector from the p-norms of its parts."""
    if len(norms) == 1:
        return norms[0]
    device = norms[0].unit.device
    units, counts = (torch.stack([part.to(device) for part in parts]) for parts in zip(*norms, strict=True))
    unit = units.max()
    shares = counts * (units / unit)
    peak = shares.max().clamp(min=1.0)
    return Norm(unit, peak * vector_norm(shares / peak, order))


def zero_norm(device: object) -> Norm:
    zero = torch.zeros((), dtype=widest(device), device=device)
    return Norm(zero + torch.finfo(zero.dtype).tiny, zero)


def _scaled_norm(peak: Tensor, leaves: Sequence[Tensor], order: float) -> Norm:
    limits = torch.finfo(peak.dtype)
    unit = peak.clamp(limits.tiny, 1 / limits.tiny)
    counts = [vector_norm(leaf.to(unit.dtype) / unit, order) for leaf in leaves]
    return Norm(unit, vector_norm(torch.stack(counts), order))


def _blockwise_norm(leaves: Sequence[Tensor], order: float) -> Tensor:
    """Take the norm of each row of `_ROW` elements in float32 or wider, and combine those in float64."""
    half = leaves[0].element_size() < 4
    dtype = torch.float32 if half else None
    short, parts = [], []
    for leaf in leaves:
        if (size := leaf.numel()) <= _ROW:
            short.append(leaf)
            continue
        if rest := size % _ROW:
            leaf, tail = leaf.reshape(-1).split([size - rest, rest])
            short.append(tail)
        rows = leaf.reshape(-1, _ROW)
        parts += [vector_norm(block, order, 1, dtype=dtype) for block in (rows.split(_BLOCK_ROWS) if half else [rows])]
    if short:
        parts.append(torch.stack(torch._foreach_norm(short, order, dtype=dtype)))
    return vector_norm(torch.cat(parts), order, dtype=torch.float64)
