"""The interface of an adapter for gradient clipping."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from stepspec.adapters.base import Subject, Tensor
from stepspec.adapters.domain import Domain
from stepspec.reference.parameters import ClipConfig, ClipKind, ClipVariant


class Clipped(NamedTuple):
    """The clipped gradients, and the norm that the library returned, if it returns one."""

    grads: Sequence[Tensor]
    norm: Tensor = None


@dataclass(frozen=True)
class ClippingSubject(Subject):
    """`clip(config, grads, weights, mode)`. Weights are zeros unless the kind is adaptive.

    If `takes_none`, a gradient may be None, or there may be none. If `takes_iterator`, `weights` is sometimes an
    iterator, and the library must then be given one too.
    """

    area = "clipping"
    config_type = ClipConfig

    clip: Callable[[ClipConfig, list[Tensor], list[Tensor], str], Clipped]
    kind: ClipKind = "global-norm"
    variant: ClipVariant = field(default_factory=ClipVariant)
    domain: Domain = field(default=Domain(takes=("threshold",)), kw_only=True)
    returns_norm: bool = False
    sparse: bool = False
    mixed_dtypes: bool = True
    takes_iterator: bool = False
    takes_none: bool = True
