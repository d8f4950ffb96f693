"""The code that the frameworks' `sharded` functions share: copying a subject, and dividing a leaf among the ranks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stepspec.adapters import ClippingSubject, LossScaleSubject, Mode, Subject
from stepspec.reference.formats import Array
from stepspec.reference.parameters import Placement, require


def placement_of(placements: Sequence[str], index: int) -> str:
    """Return the placement of leaf `index`. `placements` repeats over the leaves, and is empty for one rank."""
    return placements[index % len(placements)] if placements else "replicated"


def stretch(shape: Sequence[int], rank: int, ranks: int) -> Array:
    """Return a mask of the consecutive elements that `rank` contributes. Each element is in exactly one rank's mask.

    Under data parallelism, a rank is given the gradient with zeros outside its mask, so the ranks' sum is the whole.
    """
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
    """Return a copy of a clipping or loss-scale subject that runs under a layout.

    Args:
        subject: The subject to copy.
        layout: The layout that the user chose.
        layouts: The framework's layouts, each with the placements that it supports.
        entries: For "clip" and "build", a function that wraps the subject's own so that it runs on the ranks. A kind
            of subject that this layout does not support is left out.
        mode: The copy's only mode.
        **declared: Other fields to replace.
    """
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
