"""timm's adaptive clipping. Its other modes call PyTorch's functions as they are."""

from collections.abc import Iterable
from functools import partial

from stepspec.adapters import TORCH, ClipConfig, ClippingSubject, ClipVariant, Domain, Tensor
from stepspec.adapters.timm.package import SHIMS, timm_module
from stepspec.adapters.torch.clipping import clip


def adaptive(config: ClipConfig, parameters: Iterable[Tensor], grads: list[Tensor], mode: str) -> None:
    timm_module("utils.agc").adaptive_clip_grad(parameters, config.threshold, config.weight_floor)


def dispatched(config: ClipConfig, parameters: Iterable[Tensor], grads: list[Tensor], mode: str) -> None:
    timm_module("utils.clip_grad").dispatch_clip_grad(parameters, config.threshold, "agc")


SUBJECTS = [
    ClippingSubject(
        f"timm.utils.{name}",
        partial(clip, by),
        "adaptive",
        ClipVariant(norm_floor=1e-6, unit_axis="first"),
        takes_iterator=True,
        framework=TORCH,
        domain=Domain(takes),
        shims=SHIMS,
    )
    for name, by, takes in [
        ("adaptive_clip_grad", adaptive, ("threshold", "weight_floor")),
        ("dispatch_clip_grad:agc", dispatched, ("threshold",)),
    ]
]
