"""The noise scale from a window's sums. McCandlish et al., "An empirical model of large-batch training", 2018."""

import math
from typing import Literal, NamedTuple, TypeAlias, get_args

from stepspec.safe.shared.operations import Operations, Tensor

Status: TypeAlias = Literal["ok", "insufficient", "unresolved", "degenerate", "nonfinite"]
STATUSES: tuple[Status, ...] = get_args(Status)
_OK, _INSUFFICIENT, _UNRESOLVED, _DEGENERATE, _NONFINITE = range(len(STATUSES))


class NoiseReading(NamedTuple):
    """Scalars on the device. `scale` is `noise / signal`, in examples, and NaN unless the status is "ok".

    `signal` estimates the true gradient's squared norm and `noise` the trace of the per-example covariance. Both are
    smoothed, and NaN until some window has given an estimate.
    """

    scale: Tensor
    signal: Tensor
    noise: Tensor
    code: Tensor

    @property
    def status(self) -> Status:
        """The name of `code`. Reading it waits for the device, so do that outside compiled code."""
        return STATUSES[int(self.code)]


class Tally(NamedTuple):
    """Over a window's groups: the sum of each one's size times its squared norm, the sum of sizes, and their number."""

    squares: Tensor
    examples: Tensor
    groups: Tensor


class Averages(NamedTuple):
    """The smoothed terms, and the total weight of the windows in them."""

    signal: Tensor
    noise: Tensor
    weight: Tensor


def conclude(
    ops: Operations, tally: Tally, squared_mean: Tensor, loss_scale: Tensor, averages: Averages, decay: float
) -> tuple[Averages, NoiseReading]:
    """Fold a window into the averages. One without an estimate leaves them as they were."""
    squares, squared_mean = (term / loss_scale / loss_scale for term in (tally.squares, squared_mean))
    finite, enough = ops.isfinite(squares) & ops.isfinite(squared_mean), tally.groups > 1
    # The scatter is a sum of squares, so only rounding can make it negative. The signal is never clamped.
    noise = ops.clip(squares - tally.examples * squared_mean, 0.0, math.inf) / (tally.groups - 1)
    signal = squared_mean - noise / tally.examples

    weight = decay * averages.weight + (1 - decay)
    old, new = decay * averages.weight / weight, (1 - decay) / weight
    folded = old * averages.signal + new * signal, old * averages.noise + new * noise, weight
    averages = Averages(*(ops.where(finite & enough, *pair) for pair in zip(folded, averages, strict=True)))

    code = ops.where(averages.signal > 0, _OK, ops.where(averages.noise > 0, _UNRESOLVED, _DEGENERATE))
    code = ops.where(finite, ops.where(enough, code, _INSUFFICIENT), _NONFINITE)
    signal, noise = (ops.where(averages.weight > 0, term, math.nan) for term in averages[:2])
    return averages, NoiseReading(ops.where(code == _OK, noise / signal, math.nan), signal, noise, code)
