"""The interface of an adapter for a dynamic loss scaler."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from stepspec.adapters.base import GaveUp, Subject, Tensor
from stepspec.adapters.domain import Domain
from stepspec.reference.parameters import ScalerConfig, ScalerVariant


class Stepped(NamedTuple):
    """The weights and the scale after a step, and whether the library said that it skipped (None if it is silent)."""

    weights: Sequence[Tensor]
    scale: Tensor
    skipped: Tensor = None


class Scaler(Protocol):
    """A loss scaler around plain SGD at rate 1.

    It may also have `save()`, and `load(saved)`, which a newly built scaler is given; and for the benchmarks
    `unscale(scaled_grads)`, which returns the true gradients and whether they are finite, and updates no weight.
    """

    def step(self, grads: list[Tensor]) -> Stepped:
        """Scale the loss `sum(weights * grads)`, differentiate it in the dtype of `grads`, and update or skip."""


@dataclass(frozen=True)
class LossScaleSubject(Subject):
    """`build(config, weights, mode)`. `gives_up` holds the exceptions by which the library aborts at its floor.

    One that `tracks_only` is told whether the gradients are finite, moves its scale, and returns no weights.
    """

    area = "loss-scale"
    config_type = ScalerConfig

    build: Callable[[ScalerConfig, list[Tensor], str], Scaler]
    variant: ScalerVariant = field(default_factory=ScalerVariant)
    domain: Domain = field(default=Domain(takes=("initial_scale", "growth_interval")), kw_only=True)
    gives_up: tuple[type[Exception], ...] = (GaveUp,)
    tracks_only: bool = False
