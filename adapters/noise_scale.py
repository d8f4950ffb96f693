"""The interface of an adapter for an estimator of the gradient noise scale."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from stepspec.adapters.base import Subject, Tensor
from stepspec.reference.parameters import NoiseConfig, NoiseStatus, NoiseVariant


class MicroBatch(NamedTuple):
    """The mean gradient of `size` examples."""

    grads: list[Tensor]
    size: int = 1


class Reading(NamedTuple):
    """What the library reports after a window: as many of these as it has, and None for the rest."""

    scale: Tensor = None
    signal: Tensor = None
    noise: Tensor = None
    status: NoiseStatus | None = None


@dataclass(frozen=True)
class NoiseScaleSubject(Subject):
    """`measure(config, windows, mode)` yields a reading after each window of micro-batches.

    Micro-batch i of a window belongs to replica `i % config.replicas`. Unless `takes_sizes`, every size is 1.
    """

    area = "noise-scale"
    config_type = NoiseConfig

    measure: Callable[[NoiseConfig, list[list[MicroBatch]], str], Iterable[Reading]]
    variant: NoiseVariant = field(default_factory=NoiseVariant)
    takes_sizes: bool = False
