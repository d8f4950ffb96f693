"""The gradient noise scale, as `spec/noise-scale.md` defines it.

McCandlish, Kaplan, Amodei and the OpenAI Dota Team, "An empirical model of large-batch training", 2018, with their
two-point estimator extended to groups of unequal size. A group is one micro-batch on one replica.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from stepspec.reference.formats import Array
from stepspec.reference.parameters import NoiseConfig, NoiseStatus, NoiseVariant, require, require_count
from stepspec.reference.wide import sum_of_squares

_DEFAULT = NoiseVariant()


@dataclass(frozen=True)
class Estimate:
    """`signal` estimates the true gradient's squared norm and `noise` the trace of the per-example covariance.

    Both are None where there is no estimate. `scale`, their ratio in examples, exists only if the status is "ok".
    """

    status: NoiseStatus
    signal: float | None = None
    noise: float | None = None
    scale: float | None = None
    groups: int = 0


@dataclass(frozen=True)
class Window:
    """The streaming form's state.

    The running mean is kept as half of `origin + offset`: differences from the first group are exact where the
    noise is small beside the signal, and halves cannot overflow.
    """

    origin: Array | None = None
    offset: Array | float = 0.0
    scatter: Fraction = Fraction(0)
    examples: int = 0
    groups: int = 0
    finite: bool = True


@dataclass(frozen=True)
class Smoother:
    """Smoothed `signal` and `noise`, and the total `weight` that their windows carry."""

    signal: float = 0.0
    noise: float = 0.0
    weight: float = 0.0


def estimate(
    groups: Iterable[Sequence[Array]], sizes: Iterable[int] | None = None, variant: NoiseVariant = _DEFAULT
) -> Estimate:
    """The estimate from one window: each group's mean gradient, as a sequence of leaves, and its size (default 1)."""
    groups = list(groups)
    sizes = [1] * len(groups) if sizes is None else list(sizes)
    require(len(sizes) == len(groups), "the number of sizes", len(sizes), f"that of the groups, {len(groups)}")
    window = Window()
    for grads, size in zip(groups, sizes, strict=True):
        window = add(window, grads, size)
    if variant.estimator == "harmonic" and window.finite and window.groups > 1:
        return _harmonic(window, [(grads, size) for grads, size in zip(groups, sizes, strict=True) if size])
    return finish(window)


def add(window: Window, grads: Sequence[Array], size: int = 1) -> Window:
    """The window with one more group. A group of no examples is no group."""
    require_count("size", size, 0)
    if size == 0:
        return window
    half = _flat(grads) / 2
    if not (window.finite and np.isfinite(half).all()):
        return replace(window, finite=False)
    return merge(window, Window(half, examples=int(size), groups=1))


def merge(window: Window, other: Window) -> Window:
    """The window that holds the groups of both, as when replicas pool theirs."""
    if window.origin is None or other.origin is None:
        return replace(other if window.origin is None else window, finite=window.finite and other.finite)
    require(
        other.origin.size == window.origin.size, "a group's element count", other.origin.size, str(window.origin.size)
    )
    examples = window.examples + other.examples
    difference = (other.origin - window.origin) + (other.offset - window.offset)
    between = 4 * sum_of_squares(difference) * window.examples * other.examples / examples
    return Window(
        window.origin,
        window.offset + difference * (other.examples / examples),
        window.scatter + other.scatter + between,
        examples,
        window.groups + other.groups,
        window.finite and other.finite,
    )


def finish(window: Window) -> Estimate:
    """`noise = scatter / (groups - 1)` and `signal = |mean|^2 - noise / examples`."""
    if not window.finite:
        return Estimate("nonfinite")
    if window.groups < 2:
        return Estimate("insufficient", groups=window.groups)
    noise = window.scatter / (window.groups - 1)
    return _with_status(_squared_mean(window) - noise / window.examples, noise, window.groups)


def smooth(smoother: Smoother, window: Estimate, config: NoiseConfig, variant: NoiseVariant = _DEFAULT) -> Smoother:
    """The smoother after one more window. A window with no estimate changes nothing, and none is clamped."""
    if window.signal is None or window.noise is None:
        return Smoother() if window.status == "insufficient" and variant.after_single == "restart" else smoother
    if smoother.weight == 0 and variant.smoothing_start == "seeded":
        return Smoother(window.signal, window.noise, 1.0)
    kept = config.decay ** (window.groups if variant.smoothing_clock == "micro-batch" else 1)
    weight = kept * smoother.weight + (1 - kept)
    old, new = kept * smoother.weight / weight, (1 - kept) / weight
    return Smoother(old * smoother.signal + new * window.signal, old * smoother.noise + new * window.noise, weight)


def read(smoother: Smoother) -> Estimate:
    """The ratio of the smoothed terms, which is not the smoothed ratio."""
    if smoother.weight == 0:
        return Estimate("insufficient")
    return _with_status(Fraction(smoother.signal), Fraction(smoother.noise), 0)


def _harmonic(window: Window, groups: list[tuple[Sequence[Array], int]]) -> Estimate:
    small = sum(sum_of_squares(_flat(grads)) for grads, _ in groups) / Fraction(len(groups))
    inverse_size = sum(Fraction(1, size) for _, size in groups) / Fraction(len(groups))
    big = _squared_mean(window)
    noise = (small - big) / (inverse_size - Fraction(1, window.examples))
    return _with_status(big - noise / window.examples, noise, window.groups)


def _with_status(signal: Fraction, noise: Fraction, groups: int) -> Estimate:
    try:
        terms = float(signal), float(noise)
    except OverflowError:
        return Estimate("nonfinite")
    if signal <= 0 or noise < 0:
        return Estimate("degenerate" if signal == noise == 0 else "unresolved", *terms, groups=groups)
    try:
        return Estimate("ok", *terms, float(noise / signal), groups)
    except OverflowError:
        return Estimate("ok", *terms, math.inf, groups)


def _squared_mean(window: Window) -> Fraction:
    assert window.origin is not None
    return 4 * sum_of_squares(window.origin + window.offset)


def _flat(grads: Sequence[Array]) -> Array:
    return np.concatenate([np.zeros(0), *(np.asarray(leaf, dtype=np.float64).ravel() for leaf in grads)])
