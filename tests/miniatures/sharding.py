"""A clipper and a scaler on two simulated ranks."""

import numpy as np

from stepspec.adapters import Clipped, ClippingSubject, Domain, LossScaleSubject, Mode, Stepped


def owners(leaves, placements):
    """Return, for each rank and leaf, a mask of the elements that the rank holds."""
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
def clip(config, grads, weights, mode):
    masks, order = owners(grads, config.placements), config.order
    counted = [masks[0], [mine & ~theirs for mine, theirs in zip(masks[1], masks[0], strict=True)]]
    shards = [np.concatenate([grad[mask] for grad, mask in zip(grads, each, strict=True)]) for each in counted]
    local = [np.linalg.norm(np.append(shard.astype(np.float64), 0), order) for shard in shards]
    norms = [np.linalg.norm(local, order)] * 2
    viewer = config.rank % 2 if config.placements else 0
    factors = [np.minimum(1.0, config.threshold / np.float64(norm)) for norm in norms]
    seen = (np.where(mine, factors[viewer], factors[1 - viewer]) for mine in masks[viewer])
    return Clipped(
        [(grad * factor).astype(grad.dtype) for grad, factor in zip(grads, seen, strict=True)], norms[viewer]
    )


class Scaler:
    def __init__(self, config, weights, mode):
        self.config, self.weights = config, weights
        self.scales, self.counts = [config.initial_scale] * 2, [0, 0]
        self.masks = owners(weights, config.placements)

    def step(self, grads):
        own = [any((~np.isfinite(g) & mask).any() for g, mask in zip(grads, each, strict=True)) for each in self.masks]
        skips = backs_off = [any(own)] * 2
        viewer = self.config.rank % 2 if self.config.placements else 0
        for rank in range(2):
            self.counts[rank] = 0 if backs_off[rank] else self.counts[rank] + 1
            grows = self.counts[rank] == self.config.growth_interval
            self.counts[rank] *= not grows
            self.scales[rank] = min(self.scales[rank] * (0.5 if backs_off[rank] else 2 if grows else 1), 2.0**126)
        kept = (np.where(mine, skips[viewer], skips[1 - viewer]) for mine in self.masks[viewer])
        self.weights = [np.where(keep, w, w - g) for keep, w, g in zip(kept, self.weights, grads, strict=True)]
        return Stepped(self.weights, self.scales[viewer])


def subject(area="clipping"):
    anywhere, modes = ("split", "replicated", "first", "last"), (Mode("sharded"),)
    if area == "clipping":
        domain = Domain(("threshold", "order")).sharded(*anywhere)
        dtypes = ("float16", "float32")
        return ClippingSubject("miniature.ranks", clip, returns_norm=True, domain=domain, modes=modes, dtypes=dtypes)
    domain = Domain(("initial_scale", "growth_interval")).sharded(*anywhere)
    return LossScaleSubject("miniature.scalers", Scaler, domain=domain, modes=modes, dtypes=("float32",))


CORRECT = [subject(), subject(area="loss-scale")]
