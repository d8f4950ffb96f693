"""Learning-rate schedules, as `spec/schedule.md` defines them.

Phases are found in integers and nothing is divided by the peak, so empty phases, very long runs and a zero peak
need no special care from the caller.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal, TypeAlias

from stepspec.reference.formats import DType
from stepspec.reference.parameters import ScheduleConfig, ScheduleVariant, require, require_count
from stepspec.reference.rounding import round_to

Curve: TypeAlias = Literal["polynomial", "cosine", "exponential", "inverse-sqrt", "one-minus-sqrt"]

_DEFAULT = ScheduleVariant()
_SINGLE_DECAY_SHAPES = ("linear", "polynomial", "cosine", "one-minus-sqrt")


@dataclass(frozen=True)
class Position:
    """A point within one phase of a schedule, such as its warmup. `locate` finds it, and `rate_at` evaluates it.

    Args:
        curve: The phase's formula. A straight line is "polynomial" with a power of 1.
        first: The rate at the start of the phase.
        last: The rate at its end, or the lower bound of a phase that has no end.
        progress: The steps taken in the phase, divided by `length`.
        length: The phase's length in steps, or the timescale of one that has no end.
        power: The exponent of a polynomial or cosine curve.
        factor: What an exponential curve is multiplied by every `length` steps.

    Example:
        >>> from fractions import Fraction
        >>> rate_at(Position("polynomial", first=1.0, last=0.0, progress=Fraction(1, 4)))
        0.75
    """

    curve: Curve
    first: float
    last: float
    progress: Fraction = Fraction(0)
    length: int = 1
    power: float = 1.0
    factor: float = 1.0


def learning_rate(
    config: ScheduleConfig, step: int, variant: ScheduleVariant = _DEFAULT, dtype: DType = "float64"
) -> float:
    """Return the learning rate at a step. `ScheduleConfig` gives the formula of each shape.

    Args:
        config: The schedule. For the groups in `other_peaks`, see `group_configs`.
        step: The number of earlier updates, so the first update is step 0.
        variant: The schedule's conventions.
        dtype: The dtype that the rate is rounded to.

    Raises:
        ValueError: `step` is negative or fractional, or the shape is "unknown".

    Example:
        >>> from stepspec.reference.parameters import ScheduleConfig
        >>> config = ScheduleConfig("linear", peak=1.0, warmup=2, decay=4)
        >>> [learning_rate(config, step) for step in range(8)]
        [0.0, 0.5, 1.0, 0.75, 0.5, 0.25, 0.0, 0.0]
    """
    return float(round_to(rate_at(locate(config, step, variant)), dtype))


def group_configs(config: ScheduleConfig, variant: ScheduleVariant = _DEFAULT) -> list[ScheduleConfig]:
    """Return a separate config for each parameter group: that of `peak`, then those of `other_peaks`.

    Args:
        config: The schedule. Each group's `start` is scaled in proportion to its peak.
        variant: Its `group_end` says whether `end` is scaled too.

    Example:
        >>> from stepspec.reference.parameters import ScheduleConfig
        >>> [(each.peak, each.end) for each in group_configs(ScheduleConfig(end=0.5, other_peaks=(4.0,)))]
        [(1.0, 0.5), (4.0, 2.0)]
    """

    def for_peak(peak: float) -> ScheduleConfig:
        share = Fraction(peak) / Fraction(config.peak) if config.peak else Fraction(0)
        end = config.end if variant.group_end == "shared" else float(Fraction(config.end) * share)
        return replace(config, peak=peak, start=float(Fraction(config.start) * share), end=end, other_peaks=())

    return [replace(config, other_peaks=()), *map(for_peak, config.other_peaks)]


def locate(config: ScheduleConfig, step: int, variant: ScheduleVariant = _DEFAULT) -> Position:
    """Return the `Position` of a step: its phase, and how far along that it is.

    Args:
        config: The schedule.
        step: The number of earlier updates.
        variant: The schedule's conventions.

    Raises:
        ValueError: `step` is negative or fractional, or the shape is "unknown".

    Example:
        >>> from stepspec.reference.parameters import ScheduleConfig
        >>> position = locate(ScheduleConfig("cosine", warmup=10, decay=100), step=35)
        >>> position.curve, position.progress
        ('cosine', Fraction(1, 4))
    """
    require_count("step", step, 0)
    require(config.shape != "unknown", "shape", config.shape, "one that has a formula")
    step, peak = int(step), config.peak
    end = 0.0 if peak == 0 and variant.zero_peak == "frozen" else config.end
    if config.warmup and step + variant.warmup_offset < config.warmup + variant.warmup_extra:
        return _on_warmup(config, step, variant)
    elapsed = step - config.warmup - config.stable + variant.decay_offset
    if elapsed < max(variant.decay_offset, 0) or config.shape == "constant":
        return Position("polynomial", peak, peak)
    if variant.decay_clock == "run" and config.shape in _SINGLE_DECAY_SHAPES:
        elapsed, config = elapsed + config.warmup, replace(config, decay=config.decay + config.warmup)
    if config.shape == "exponential" or config.shape == "inverse-sqrt":
        stairs = config.staircase and config.shape == "exponential"
        periods = Fraction(elapsed // config.decay) if stairs else Fraction(elapsed, config.decay)
        return Position(config.shape, peak, end, periods, config.decay, factor=config.factor)
    if config.shape == "restarts":
        return _on_cycle(config, elapsed, end)
    return _on_decay(config, elapsed, end, variant)


def rate_at(position: Position) -> float:
    """Return the rate at a position, as float64.

    Args:
        position: A point within a phase, as `locate` returns it.

    Example:
        >>> from fractions import Fraction
        >>> rate_at(Position("exponential", first=1.0, last=0.0, progress=Fraction(3), factor=0.5))
        0.125
    """
    first, last, progress = position.first, position.last, position.progress
    if position.curve == "exponential":
        whole, part = divmod(progress, 1)
        return max(last, first * math.pow(position.factor, whole) * math.pow(position.factor, part))
    if position.curve == "inverse-sqrt":
        return max(last, first / math.sqrt(1 + progress))
    if first == last:
        return first
    remaining, done = float(1 - progress), float(progress)
    if position.curve == "cosine":
        remaining, done = math.sin(math.pi / 2 * remaining) ** 2, math.sin(math.pi / 2 * done) ** 2
    if position.curve == "one-minus-sqrt":
        remaining, done = remaining / (1 + math.sqrt(done)), math.sqrt(done)
    if position.power != 1 and remaining > 0:
        logarithm = math.log1p(-done) if done < 0.5 else math.log(remaining)
        remaining, done = math.pow(remaining, position.power), -math.expm1(position.power * logarithm)
    # Add two non-negative terms. The usual last + (first - last) * remaining can cancel.
    return first * remaining + last * done


def _on_warmup(config: ScheduleConfig, step: int, variant: ScheduleVariant) -> Position:
    taken, length = max(step + variant.warmup_offset, 0), max(config.warmup + variant.warmup_extra, 1)
    progress = Fraction(taken, length)
    if variant.warmup_curve == "logarithmic" and taken:
        progress = Fraction(math.log(taken + 1) / math.log(length))
    curved = config.shape == "one-cycle-cosine" or variant.warmup_curve == "cosine"
    return Position("cosine" if curved else "polynomial", config.start, config.peak, progress, length)


def _on_decay(config: ScheduleConfig, elapsed: int, end: float, variant: ScheduleVariant) -> Position:
    curve: Curve = "cosine" if config.shape.endswith("cosine") else "polynomial"
    curve = "one-minus-sqrt" if config.shape == "one-minus-sqrt" else curve
    power = config.power if config.shape in ("cosine", "polynomial") else 1.0
    first, length = config.peak, config.decay
    if config.tail is not None:
        if elapsed < length:
            return Position(curve, first, config.start, Fraction(elapsed, length), length)
        first, length, elapsed = config.start, config.tail, elapsed - length
    if variant.after_end == "zero" and elapsed - variant.decay_offset >= length:
        return Position(curve, 0.0, 0.0, Fraction(1))
    length += variant.decay_extra if length else 0
    if length == 0:
        return Position(curve, first, end, Fraction(1))
    if variant.after_end == "rebound":
        elapsed = length - abs(elapsed % (2 * length) - length)
    return Position(curve, first, end, Fraction(min(elapsed, length), length), length, power)


def _on_cycle(config: ScheduleConfig, elapsed: int, end: float) -> Position:
    """Loshchilov and Hutter, "SGDR: stochastic gradient descent with warm restarts", 2017."""
    cycle, length = 0, config.decay
    if config.cycle_growth == 1:
        cycle, elapsed = divmod(elapsed, length)
    while elapsed >= length:
        cycle, elapsed, length = cycle + 1, elapsed - length, length * config.cycle_growth
    if config.cycles is not None and cycle >= config.cycles:
        return Position("cosine", config.peak, end, Fraction(1))
    kept = math.pow(config.factor, cycle)
    lost = -math.expm1(cycle * math.log(config.factor))
    return Position("cosine", config.peak * kept + end * lost, end, Fraction(elapsed, length), length)
