"""What the frameworks' `sharded` functions share: the subject that they make, and each rank's share of a leaf."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stepspec.adapters import ClippingSubject, LossScaleSubject, Mode, Subject
from stepspec.reference.formats import Array
from stepspec.reference.parameters import Placement, require


def placement_of(placements: Sequence[str], index: int) -> str:
    return placements[index % len(placements)] if placements else "replicated"


def stretch(shape: Sequence[int], rank: int, ranks: int) -> Array:
    """True at the elements that are this rank's, where replicas' gradients add up to the whole."""
    size = math.prod(shape)
    return np.reshape(np.arange(size) // max(1, -(-size // ranks)) == rank, shape)


def sharded_copy(
    subject: Subject,
    layout: str,
    layouts: Mapping[str, tuple[Placement, ...]],
    entries: Mapping[str, Any],
    mode: Mode,
    **declared: Any,
) -> Any:
    """`entries` holds the new `clip` or `build`, as a function of the old."""
    require(layout in layouts, "layout", layout, f"one of {', '.join(layouts)}")
    kind = type(subject).__name__
    require(isinstance(subject, ClippingSubject | LossScaleSubject), "the subject", kind, "a clipper or a loss scaler")
    entry = "clip" if isinstance(subject, ClippingSubject) else "build"
    require(entry in entries, "layout", layout, f"one that a {kind} can have")
    return replace(
        subject,
        name=f"{subject.name}:sharded-{layout}",
        modes=(mode,),
        domain=subject.domain.sharded(*layouts[layout]),
        **{entry: entries[entry](getattr(subject, entry))},
        **declared,
    )
