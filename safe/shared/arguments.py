"""Argument checks, so that a bad argument fails when a drop-in is built and not hours into a run."""

import math

# The largest scale whose reciprocal is a normal float32, which no device flushes to zero.
LARGEST_SCALE = 2.0**126
DEFAULT_MAX_SCALE = 2.0**24


def require(holds: bool, name: str, value: object, expected: str) -> None:
    if not holds:
        raise ValueError(f"{name} must be {expected}, not {value!r}")


def require_count(name: str, value: float, least: int) -> None:
    require(least <= value < math.inf and value == int(value), name, value, f"a whole number from {least}")


def require_threshold(name: str, value: float) -> None:
    require(value >= 0, name, value, "zero or more (infinity switches clipping off)")


def require_decay(decay: float) -> None:
    require(0 <= decay < 1, "decay", decay, "at least 0 and below 1")


def require_factors(growth_factor: float, backoff_factor: float) -> None:
    require(1 < growth_factor < math.inf, "growth_factor", growth_factor, "above 1 and finite")
    require(0 < backoff_factor < 1, "backoff_factor", backoff_factor, "between 0 and 1")


def scale_limits(initial: float, min_scale: float | None, max_scale: float | None) -> tuple[float, float, float]:
    """Return the initial scale, the floor and the ceiling, each at most 2**126.

    The floor defaults to 1 and the ceiling to 2**24, or to the initial scale if that is outside them.
    """
    require(1 / LARGEST_SCALE <= initial < math.inf, "the initial scale", initial, "finite and at least 2**-126")
    floor = min(1.0, initial) if min_scale is None else min_scale
    ceiling = max(DEFAULT_MAX_SCALE, initial) if max_scale is None else max_scale
    require(1 / LARGEST_SCALE <= floor <= initial, "min_scale", floor, f"from 2**-126 to the initial scale, {initial}")
    require(ceiling >= initial, "max_scale", ceiling, f"at least the initial scale, {initial}")
    return min(float(initial), LARGEST_SCALE), min(float(floor), LARGEST_SCALE), min(float(ceiling), LARGEST_SCALE)
