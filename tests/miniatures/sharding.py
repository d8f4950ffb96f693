"""A clipper and a scaler on two pretended ranks."""

import math
from functools import partial

import numpy as np

from stepspec.adapters import Clipped, ClippingSubject, Domain, LossScaleSubject, Mode, Stepped


def owners(leaves, placements):
    """For each rank and leaf, where the rank holds an element."""
    masks = [[], []]
    for index, leaf in enumerate(leaves):
        placement = placements[index % len(placements)] if placements else "first"
        upper = np.broadcast_to(
            (np.arange(len(leaf)) < -(-len(leaf) // 2)).reshape(-1, *[1] * (leaf.ndim - 1)), leaf.shape
        )
        held = {"split": (upper, ~upper), "replicated": (True, True), "first": (True, False), "last": (False, True)}
        for rank in range(2):
            masks[rank].append(np.broadcast_to(held[placement][rank], leaf.shape))
    return masks


@np.errstate(all="ignore")
def clip(fault, config, grads, weights, mode):
    masks, order = owners(grads, config.placements), config.order
    counted = [masks[0], [mine & ~theirs for mine, theirs in zip(masks[1], masks[0], strict=True)]]
    if fault == "counts a replicated leaf on each rank":
        counted = masks
    shards = [np.concatenate([grad[mask] for grad, mask in zip(grads, each, strict=True)]) for each in counted]
    if fault == "no norm for an empty shard" and config.placements and order == math.inf:
        [np.max(grad[mask]) for each in masks for grad, mask in zip(grads, each, strict=True)]
    local = [np.linalg.norm(np.append(shard.astype(np.float64), 0), order) for shard in shards]
    norms = [np.linalg.norm(local, order)] * 2
    if fault == "uses each rank's own norm":
        norms = local
    if fault == "adds the ranks' norms":
        norms = [sum(local)] * 2
    if fault == "adds squares in float16" and config.placements:
        norms = [np.sqrt(np.sum(np.float16(local) ** 2))] * 2
    if fault == "takes a maximum that drops NaN" and order == math.inf:
        norms = [max(local)] * 2
    viewer = config.rank % 2 if config.placements else 0
    factors = [np.minimum(1.0, config.threshold / np.float64(norm)) for norm in norms]
    seen = (np.where(mine, factors[viewer], factors[1 - viewer]) for mine in masks[viewer])
    return Clipped(
        [(grad * factor).astype(grad.dtype) for grad, factor in zip(grads, seen, strict=True)], norms[viewer]
    )


class Scaler:
    def __init__(self, fault, config, weights, mode):
        self.fault, self.config, self.weights = fault, config, weights
        self.scales, self.counts = [config.initial_scale] * 2, [0, 0]
        self.masks = owners(weights, config.placements)

    def step(self, grads):
        own = [any((~np.isfinite(g) & mask).any() for g, mask in zip(grads, each, strict=True)) for each in self.masks]
        skips = {"skips on its own overflow alone": own, "asks the first rank": own[:1] * 2}.get(
            self.fault, [any(own)] * 2
        )
        backs_off = own if self.fault == "backs off on its own overflow alone" else skips
        viewer = self.config.rank % 2 if self.config.placements else 0
        for rank in range(2):
            self.counts[rank] = 0 if backs_off[rank] else self.counts[rank] + 1
            grows = self.counts[rank] == self.config.growth_interval
            self.counts[rank] *= not grows
            self.scales[rank] = min(self.scales[rank] * (0.5 if backs_off[rank] else 2 if grows else 1), 2.0**126)
        kept = (np.where(mine, skips[viewer], skips[1 - viewer]) for mine in self.masks[viewer])
        self.weights = [np.where(keep, w, w - g) for keep, w, g in zip(kept, self.weights, grads, strict=True)]
        return Stepped(self.weights, self.scales[viewer])


def subject(fault=None, area="clipping"):
    anywhere, modes = ("split", "replicated", "first", "last"), (Mode("sharded"),)
    if area == "clipping":
        domain = Domain(("threshold", "order")).sharded(*anywhere)
        dtypes = ("float16", "float32")
        return ClippingSubject(
            "miniature.ranks", partial(clip, fault), returns_norm=True, domain=domain, modes=modes, dtypes=dtypes
        )
    domain = Domain(("initial_scale", "growth_interval")).sharded(*anywhere)
    return LossScaleSubject(
        "miniature.scalers", partial(Scaler, fault), domain=domain, modes=modes, dtypes=("float32",)
    )


CORRECT = [subject(), subject(area="loss-scale")]

FAULTS = [
    ("CLIP-SHARDING", "float32", "uses each rank's own norm", {}),
    ("CLIP-SHARDING", "float32", "adds the ranks' norms", {}),
    ("CLIP-SHARDING", "float32", "counts a replicated leaf on each rank", {}),
    ("CLIP-SHARDING", "float32", "no norm for an empty shard", {}),
    ("CLIP-SHARDED-RANGE", "float16", "adds squares in float16", {}),
    ("CLIP-SHARDED-NONFINITE", "float32", "takes a maximum that drops NaN", {}),
    ("SCALE-ANY-RANK", "float32", "skips on its own overflow alone", {"area": "loss-scale"}),
    ("SCALE-ANY-RANK", "float32", "asks the first rank", {"area": "loss-scale"}),
    ("SCALE-ANY-RANK", "float32", "backs off on its own overflow alone", {"area": "loss-scale"}),
]
