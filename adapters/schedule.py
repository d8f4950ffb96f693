"""The interface of an adapter for a learning-rate schedule."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from stepspec.adapters.base import Subject, Tensor
from stepspec.adapters.domain import Domain
from stepspec.reference.formats import DType
from stepspec.reference.parameters import ScheduleConfig, ScheduleVariant, Shape


class Schedule(Protocol):
    """A schedule driving plain SGD.

    It may also have `seek(step)`, to jump there; `save()`, and `load(saved)`, which a newly built schedule is given;
    and `load_at(saved, step)`, where the library can be rebuilt from a step number.
    """

    def update(self) -> Sequence[Tensor]:
        """Apply one update to a zero weight with a gradient of -1 in each group, and return the weights."""


@dataclass(frozen=True)
class ScheduleSubject(Subject):
    """`build(config, weight, mode)`, where `weight` is a zero of the dtype to compute in."""

    area = "schedule"
    config_type = ScheduleConfig

    build: Callable[[ScheduleConfig, Tensor, str], Schedule]
    shape: Shape = "cosine"
    variant: ScheduleVariant = field(default_factory=ScheduleVariant)
    dtypes: tuple[DType, ...] = field(default=("float64",), kw_only=True)
    domain: Domain = field(default=Domain(takes=("peak", "start", "end", "warmup", "decay")), kw_only=True)
    seeks: bool = False
