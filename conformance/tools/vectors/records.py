"""The format of a file of vectors. These docstrings become the descriptions in its schema."""

import struct
from dataclasses import Field, dataclass, fields
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from stepspec.conformance.core.spec import Level
from stepspec.reference.formats import Array, DType
from stepspec.reference.parameters import ClipKind, NoiseStatus

FORMAT_VERSION = 1

Bits: TypeAlias = Annotated[str, "Bits", "^[0-9a-f]{16}$"]
Bounds: TypeAlias = tuple[Bits, Bits]
Config: TypeAlias = dict[str, Any]

_LONGEST_PERIOD = 16


@dataclass(frozen=True)
class Vector:
    rule: str
    level: Level
    name: str
    dtype: DType
    config: Config


@dataclass(frozen=True)
class ClipLeaf:
    """`copies` leaves. `values`, `weights`, `low` and `high` each repeat to fill the shape, in row-major order.

    With `rows`, `values` fills one slice for each, and is added to that row. An absent leaf has no `values`. An element
    of the result must lie from `low` to `high`; where those are NaN, its scope held a NaN or an infinity.
    """

    dtype: DType
    shape: tuple[int, ...]
    copies: int
    rows: tuple[int, ...] | None
    values: tuple[Bits, ...] | None
    weights: tuple[Bits, ...] | None
    low: tuple[Bits, ...]
    high: tuple[Bits, ...]


@dataclass(frozen=True)
class ClipVector(Vector):
    """`norm` bounds the global norm before clipping, where the dtype can hold it."""

    kind: ClipKind
    leaves: tuple[ClipLeaf, ...]
    norm: Bounds | None
    may_refuse: bool


@dataclass(frozen=True)
class ScalerStep:
    """`gradient` is the true one, before scaling. `applied` bounds the gradient that SGD is given, unless it skips."""

    restore_first: bool
    gradient: tuple[Bits, ...]
    applied: tuple[Bounds, ...] | None
    scale: Bounds


@dataclass(frozen=True)
class ScalerVector(Vector):
    """With `aborts`, the last step must end the run."""

    steps: tuple[ScalerStep, ...]
    aborts: bool


@dataclass(frozen=True)
class Rate:
    step: int
    group: int
    rate: Bounds


@dataclass(frozen=True)
class ScheduleVector(Vector):
    rates: tuple[Rate, ...]
    may_refuse: bool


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


@dataclass(frozen=True)
class MicroBatch:
    """`change` bounds each weight's move from where it was before this micro-batch. `flags` are those of a Batch."""

    gradient: tuple[Bits, ...]
    size: int
    flags: tuple[str, ...]
    outcome: Literal["waiting", "updated", "skipped"]
    change: tuple[Bounds, ...]
    average: tuple[Bounds, ...] | None


@dataclass(frozen=True)
class TrainingVector(Vector):
    """There are three weights, of `dtypes`. Of two optimizers, the second has the last; `outcome` is the first's."""

    weights: tuple[Bits, ...]
    dtypes: tuple[DType, ...]
    batches: tuple[MicroBatch, ...]


@dataclass(frozen=True)
class Vectors:
    """Each real number, in a `config` too, is the 16 hex digits of an IEEE 754 binary64. Bounds include their ends."""

    format_version: int
    spec_version: str
    clipping: tuple[ClipVector, ...]
    loss_scale: tuple[ScalerVector, ...]
    schedule: tuple[ScheduleVector, ...]
    noise_scale: tuple[NoiseVector, ...]
    accumulation: tuple[TrainingVector, ...]
    step: tuple[TrainingVector, ...]


def bits(value: float) -> Bits:
    # Processors differ in the sign and payload of the NaN that they make.
    return "7ff8000000000000" if value != value else struct.pack(">d", value).hex()


def each_bits(values: Array) -> tuple[Bits, ...]:
    return tuple(map(bits, np.asarray(values).astype(np.float64).ravel().tolist()))


def bounds(low: float, high: float) -> Bounds:
    return bits(low), bits(high)


def each_bounds(low: Array, high: Array) -> tuple[Bounds, ...]:
    return tuple(zip(each_bits(low), each_bits(high), strict=True))


def period_of(values: Array) -> Array:
    """The shortest start that repeats to give all the values."""
    flat = np.asarray(values).astype(np.float64).ravel()
    for length in range(1, min(_LONGEST_PERIOD, flat.size)):
        if np.array_equal(flat[length:], flat[:-length], equal_nan=True):
            return flat[:length]
    return flat


def fields_of(config: Any) -> list[Field[Any]]:
    """A vector is for one rank."""
    return [field for field in fields(config) if field.name not in ("placements", "rank")]


def config_of(config: Any) -> Config:
    def spelt(value: Any) -> Any:
        return list(map(spelt, value)) if isinstance(value, tuple) else bits(value) if type(value) is float else value

    return {field.name: spelt(getattr(config, field.name)) for field in fields_of(config)}
