"""The noise-scale edge cases as vectors. The records' docstrings become the descriptions in the schema."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stepspec.adapters import (
    NoiseScaleSubject,
)
from stepspec.conformance.areas.noise_scale.tolerance import acceptable_readings
from stepspec.conformance.core.area import Area
from stepspec.conformance.core.vectors import (
    Bits,
    Bounds,
    Vector,
    bounds,
    each_bits,
    each_edge,
    never_called,
    with_full_domain,
)
from stepspec.reference.parameters import NoiseStatus
from stepspec.reference.rounding import round_to


@dataclass(frozen=True)
class NoiseGroup:
    gradient: tuple[Bits, ...]
    size: int
    copies: int


@dataclass(frozen=True)
class NoiseWindow:
    """`status` is that of this window alone. The bounds are on the smoothed terms, and null where there is none."""

    groups: tuple[NoiseGroup, ...]
    status: NoiseStatus
    signal: Bounds | None
    noise: Bounds | None
    scale: Bounds | None


@dataclass(frozen=True)
class NoiseVector(Vector):
    windows: tuple[NoiseWindow, ...]


def vectors(area: Area[Any, Any]) -> Iterator[NoiseVector]:
    subject = with_full_domain(NoiseScaleSubject("reference", never_called, takes_sizes=True))
    for setting, case, head in each_edge(area, subject):
        windows = []
        for window, accepted in zip(case.windows, acceptable_readings(setting, case), strict=True):
            groups = (NoiseGroup(each_bits(round_to(g.values, setting.dtype)), g.size, g.copies) for g in window)
            signal, noise, scale = (
                term and bounds(*term) for term in (accepted.signal, accepted.noise, accepted.scale)
            )
            windows.append(NoiseWindow(tuple(groups), accepted.window.status, signal, noise, scale))
        yield NoiseVector(**head, windows=tuple(windows))
