"""The acceptable intervals, as the section "Tolerance" of `spec/noise-scale.md` derives them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from stepspec.conformance.areas.noise_scale.case import Group, NoiseCase, NoiseSetting
from stepspec.conformance.core.mismatch import Interval
from stepspec.reference import noise_scale as reference
from stepspec.reference.formats import FLOAT32

MOST_ORDINARY_GROUPS = 8
SQUARING_ROUNDINGS = 10


@dataclass(frozen=True)
class Acceptable:
    """The acceptable readings after one window. The intervals are None until some window has given an estimate."""

    window: reference.Estimate
    signal: Interval | None
    noise: Interval | None

    @property
    def scale(self) -> Interval | None:
        """The acceptable noise scale, or None if there is no estimate or the signal may be zero or below."""
        if self.signal is None or self.noise is None or self.signal.low <= 0:
            return None
        ratios = [noise / signal for noise in self.noise for signal in self.signal]
        return Interval(min(ratios), max(ratios))


def window_estimate(setting: NoiseSetting, window: list[Group]) -> reference.Estimate:
    grads, sizes = [group.leaves(setting.dtype) for group in window], [group.size for group in window]
    return reference.estimate(grads, sizes, setting.subject.variant)


def acceptable_readings(setting: NoiseSetting, case: NoiseCase) -> Iterator[Acceptable]:
    """Yield the acceptable readings for each window. Smoothing is linear, so error bounds are smoothed the same way."""
    values = errors = reference.Smoother()
    one_round = []
    for window in case.each_window()[: len(case.windows)]:
        estimate = window_estimate(setting, window)
        one_round.append((estimate, estimate if estimate.signal is None else _error(setting, case, window, estimate)))
    for estimate, error in one_round * case.rounds:
        values = reference.smooth(values, estimate, case.config, setting.subject.variant)
        errors = reference.smooth(errors, error, case.config, setting.subject.variant)
        if values.weight == 0:
            yield Acceptable(estimate, None, None)
        else:
            yield Acceptable(
                estimate, Interval.around(values.signal, errors.signal), Interval.around(values.noise, errors.noise)
            )


def _error(
    setting: NoiseSetting, case: NoiseCase, window: list[Group], estimate: reference.Estimate
) -> reference.Estimate:
    unit = max(setting.format.unit_roundoff, FLOAT32.unit_roundoff)
    groups, examples = estimate.groups, sum(group.size for group in window)
    relative = (2 * min(groups, MOST_ORDINARY_GROUPS) + SQUARING_ROUNDINGS) * unit
    relative += 2 * (len(window[0].values) + groups) * FLOAT32.unit_roundoff
    if case.config.decay:
        # Debiasing divides by 1 - decay**t, which cancels.
        relative += 4 * FLOAT32.unit_roundoff / (1 - case.config.decay)
    weighted = math.fsum(group.size * float(np.sum(np.square(group.values))) for group in window)
    noise = relative * weighted / (groups - 1)
    if setting.subject.variant.estimator == "harmonic":
        noise *= max(group.size for group in window) / min(group.size for group in window if group.size)
    return replace(estimate, signal=(relative * weighted + noise) / examples, noise=noise)
