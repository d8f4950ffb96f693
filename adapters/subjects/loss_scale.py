"""The interface of an adapter for a dynamic loss scaler."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from stepspec.adapters.domain import Domain
from stepspec.adapters.subjects.base import GaveUp, Subject, Tensor
from stepspec.reference.parameters import ScalerConfig, ScalerVariant


class Stepped(NamedTuple):
    """What `Scaler.step` returns.

    Args:
        weights: The leaves after the step, in their original shapes. `()` if the subject has `tracks_only`.
        scale: The loss scale that the next step will use.
        skipped: Whether the library reported that it skipped the update, or None if it does not report that.

    Example:
        >>> Stepped([np.zeros(2)], 512.0, skipped=True)  # an overflow at a scale of 1024
        Stepped(weights=[array([0., 0.])], scale=512.0, skipped=True)
    """

    weights: Sequence[Tensor]
    scale: Tensor
    skipped: Tensor = None


class Scaler(Protocol):
    """What a `LossScaleSubject`'s `build` returns: a loss scaler around plain SGD with a learning rate of 1.

    It needs `step`, and may also have:

    - `save()`, which returns the scaler's state, and `load(saved)`, which restores it in a scaler that was newly built
      from the current weights. Without them, the rule about resuming is `unsupported`.
    - `unscale(scaled_grads)`, which returns the unscaled gradients and whether all are finite, and updates no weight.
      Only the benchmarks call it.
    """

    def step(self, grads: list[Tensor]) -> Stepped:
        """Run one step: scale the loss, backpropagate, unscale, update or skip, and adjust the scale.

        Args:
            grads: The unscaled gradient to produce, which is that of the loss `sum(weights * grads)`. The backward pass
                must run in its dtype. It may hold NaN or infinity.

        Returns:
            The weights and the scale after the step.
        """


@dataclass(frozen=True)
class LossScaleSubject(Subject):
    """A dynamic loss scaler. See `Subject` for the shared arguments.

    Args:
        build: Called as `build(config, weights, mode)` at the start of each case, and returns a `Scaler`. `config` is
            a `ScalerConfig`. `weights` is a list of leaves in float32, or in float64 if that dtype is being checked.
            `mode` is the name of the `Mode`. The suite then calls `step(grads)`, which returns a `Stepped`, once for
            each step. To check resuming it calls `save()`, builds a new scaler and calls `load(saved)`, if they exist.
        variant: Its conventions, such as its default floor.
        domain: By default, the suite chooses only `initial_scale` and `growth_interval`.
        gives_up: The exceptions by which the library deliberately ends a run whose scale can fall no further. One
            passes only where the variant or the config calls for an abort.
        tracks_only: The library only adjusts the scale, and has no weights to update. `step` tells it whether `grads`
            is finite, and returns `()` for the weights. The rules about weights are `unsupported`.

    Example:
        >>> class Tracker:
        ...     def __init__(self, config, weights, mode):
        ...         self.scale, self.interval, self.finite_steps = config.initial_scale, config.growth_interval, 0
        ...     def step(self, grads):
        ...         overflow = not all(np.isfinite(grad).all() for grad in grads)
        ...         self.finite_steps = 0 if overflow else self.finite_steps + 1
        ...         if overflow:
        ...             self.scale = max(self.scale / 2, 1.0)
        ...         elif self.finite_steps % self.interval == 0:
        ...             self.scale = min(self.scale * 2, 2.0**126)
        ...         return Stepped((), self.scale, skipped=overflow)
        >>> subject = LossScaleSubject("my.Tracker", Tracker, tracks_only=True, dtypes=("float32",))
        >>> scaler = subject.build(ScalerConfig(initial_scale=8.0, growth_interval=2), [np.float32([0])], "eager")
        >>> [scaler.step([np.float32([value])]).scale for value in (np.inf, 1, 1)]
        [4.0, 4.0, 8.0]
    """

    area = "loss-scale"
    config_type = ScalerConfig

    build: Callable[[ScalerConfig, list[Tensor], str], Scaler]
    variant: ScalerVariant = field(default_factory=ScalerVariant)
    domain: Domain = field(default=Domain(takes=("initial_scale", "growth_interval")), kw_only=True)
    gives_up: tuple[type[Exception], ...] = (GaveUp,)
    tracks_only: bool = False
