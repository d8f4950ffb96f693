"""The parameters of gradient clipping. Import them from `stepspec.reference.parameters`."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from stepspec.reference.formats import Array
from stepspec.reference.parameters_validation import require, require_choices

ClipKind: TypeAlias = Literal["global-norm", "tensor-norm", "tensor-rms", "value", "adaptive"]
UnitAxis: TypeAlias = Literal["first", "last", "last-multihead"]
Placement: TypeAlias = Literal["split", "replicated", "first", "last"]


@dataclass(frozen=True)
class Sparse:
    """A gradient given as slices: `values[i]` is added to row `indices[i]` of an array of `shape`."""

    indices: Array
    values: Array
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        expected = (len(self.indices), *self.shape[1:])
        require(self.values.shape == expected, "the shape of values", self.values.shape, str(expected))
        inside = bool(((self.indices >= 0) & (self.indices < self.shape[0])).all())
        require(inside, "indices", self.indices, f"from 0 to {self.shape[0] - 1}")


@dataclass(frozen=True)
class ClipConfig:
    """`weight_floor` is the least weight norm that adaptive clipping assumes.

    `placements`, repeated over the leaves, says how each lies on the ranks, and is empty where there is one rank.
    `rank` is the one whose view is reported: 0, or -1 for the last. No right result depends on either.
    """

    threshold: float = 1.0
    order: float = 2.0
    weight_floor: float = 1e-3
    placements: tuple[Placement, ...] = ()
    rank: int = 0


@dataclass(frozen=True)
class ClipVariant:
    eps: float = 0.0
    norm_floor: float = 0.0
    unit_axis: UnitAxis = "last"
    zero_threshold: Literal["zero", "off"] = "zero"
    nonfinite: Literal["propagate", "raise"] = "propagate"

    def __post_init__(self) -> None:
        require_choices(self)
        require(0 <= self.eps <= 1e-5, "eps", self.eps, "from 0 to 1e-5")
        require(0 <= self.norm_floor <= 1e-5, "norm_floor", self.norm_floor, "from 0 to 1e-5")
