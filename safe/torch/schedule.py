"""A warmup and a decay, as a scheduler and as a function for compiled steps."""

import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch

from stepspec.safe.shared.curve import Curve, Shape
from stepspec.safe.shared.operations import Operations, Tensor
from stepspec.safe.torch.operations import OPS, widest

_PYTHON = Operations(
    lambda holds, yes, no: yes if holds else no,
    lambda value, low, high: min(max(value, low), high),
    math.isfinite,
    math.sqrt,
    math.sin,
)


def warmup_decay(
    peak: float,
    warmup_steps: int,
    decay_steps: int,
    *,
    stable_steps: int = 0,
    start: float = 0.0,
    end: float = 0.0,
    shape: Shape = "cosine",
    power: float = 1.0,
) -> Callable[[Any], Any]:
    """The rate as a function of the number of earlier updates: a float for an int, and a tensor for a tensor.

    `decay_steps` does not include the other phases, and any phase may be empty. The rate then stays at `end`.
    """
    curve = Curve(peak, warmup_steps, decay_steps, stable_steps, start, end, shape, power)

    def schedule(step: Any) -> Any:
        if isinstance(step, torch.Tensor):
            return curve.rate(OPS, lambda count: count.to(widest(count.device)), step)
        return curve.rate(_PYTHON, float, step)

    return schedule


class WarmupDecayLR(torch.optim.lr_scheduler.LRScheduler):  # type: ignore[misc]
    """`warmup_decay` with each group's own rate for its peak, from and to these factors of it."""

    def __init__(
        self,
        optimizer: Any,
        warmup_steps: int,
        decay_steps: int,
        *,
        stable_steps: int = 0,
        start_factor: float = 0.0,
        end_factor: float = 0.0,
        shape: Shape = "cosine",
        power: float = 1.0,
        last_epoch: int = -1,
    ):
        self._curve = Curve(1.0, warmup_steps, decay_steps, stable_steps, start_factor, end_factor, shape, power)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float | Tensor]:
        factor = self._curve.rate(_PYTHON, float, self.last_epoch)
        return [peak * factor for peak in self.base_lrs]

    def state_dict(self) -> dict[str, Any]:
        """Plain data, which `torch.load` accepts with `weights_only=True`."""
        return {**super().state_dict(), "_curve": asdict(self._curve)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({**state_dict, "_curve": Curve(**state_dict["_curve"])})
