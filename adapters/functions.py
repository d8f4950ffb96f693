"""Subjects made from plain functions, whose parameters' names say which settings they take."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from difflib import get_close_matches
from functools import partial
from typing import Any

from stepspec.adapters.domain import Domain
from stepspec.adapters.subjects import (
    Clipped,
    ClippingSubject,
    MicroBatch,
    NoiseScaleSubject,
    Reading,
    ScheduleSubject,
    Tensor,
)
from stepspec.reference.parameters import ClipConfig, NoiseConfig, ScheduleConfig, Shape


def clipping_function(function: Callable[..., Any], **declared: Any) -> ClippingSubject:
    """`function(grads, threshold)` returns the clipped list, or None if it clips in place.

    It may also take `order`, `weights` and `weight_floor`. With `returns_norm=True` it returns the list and the norm,
    or the norm alone if it clips in place. Other keywords go to `ClippingSubject`.
    """
    names = _parameters(function, ClipConfig, "weights", "domain" not in declared)
    declared = {"dtypes": ("float32", "float64"), "takes_none": False, **_named(function, names, ClipConfig, declared)}
    return ClippingSubject(clip=partial(call_clipper, function, names, bool(declared.get("returns_norm"))), **declared)


def schedule_function(function: Callable[..., Any], shape: Shape = "unknown", **declared: Any) -> ScheduleSubject:
    """`function(step, peak, warmup, decay)` returns the rate of the update after `step` earlier ones.

    It may take any field of `ScheduleConfig`, and `total`. Other keywords go to `ScheduleSubject`.
    """
    names = _parameters(function, ScheduleConfig, "total", "domain" not in declared)
    taken = (*names, "decay") if "total" in names else names
    if shape == "inverse-sqrt" and "decay" not in taken:
        # The warmup is then its timescale, and with none the curve is not defined.
        usual = Domain(bounds={"warmup": (1, 2**31)}, tied={"decay": lambda config: config.warmup})
        declared = {"domain": usual, **declared}
    declared = {"seeks": True, **_named(function, taken, ScheduleConfig, declared)}
    return ScheduleSubject(build=partial(Evaluated, function, names), shape=shape, **declared)


def noise_scale_function(function: Callable[..., Any], **declared: Any) -> NoiseScaleSubject:
    """`function(grads)` is given each micro-batch's list of gradients, and returns a `Reading` or the noise scale.

    It returns None where it has no estimate, and may also take `sizes`. Other keywords go to `NoiseScaleSubject`.
    """
    names = _parameters(function, None, "sizes", False)
    declared = {"dtypes": ("float32", "float64"), **_named(function, (), NoiseConfig, declared)}
    return NoiseScaleSubject(measure=partial(call_estimator, function, names), takes_sizes="sizes" in names, **declared)


def call_clipper(
    function: Callable[..., Any],
    names: Sequence[str],
    returns_norm: bool,
    config: ClipConfig,
    grads: list[Tensor],
    weights: list[Tensor],
    mode: str,
) -> Clipped:
    returned = function(grads, **{name: weights if name == "weights" else getattr(config, name) for name in names})
    if not returns_norm:
        return Clipped(grads if returned is None else returned)
    return Clipped(*returned) if isinstance(returned, tuple) else Clipped(grads, returned)


class Evaluated:
    def __init__(
        self, function: Callable[..., Any], names: Sequence[str], config: ScheduleConfig, weight: Tensor, mode: str
    ):
        self.function, self.settings, self.step = function, {name: getattr(config, name) for name in names}, 0

    def update(self) -> list[Tensor]:
        self.step += 1
        return [self.function(self.step - 1, **self.settings)]

    def seek(self, step: int) -> None:
        self.step = step


def call_estimator(
    function: Callable[..., Any], names: Sequence[str], config: NoiseConfig, windows: list[list[MicroBatch]], mode: str
) -> Iterator[Reading]:
    for window in windows:
        sizes = {name: [batch.size for batch in window] for name in names}
        returned = function([batch.grads for batch in window], **sizes)
        yield returned if isinstance(returned, Reading) else Reading(returned)


def _parameters(function: Callable[..., Any], config_type: Any, extra: str, must_take_one: bool) -> tuple[str, ...]:
    """The names after the first that the suite fills. Any other must have a default."""
    offered = [entry.name for entry in (fields(config_type) if config_type else ()) if entry.name != "other_peaks"]
    offered.append(extra)
    parameters = list(inspect.signature(function).parameters.values())[1:]
    unusable = must_take_one and not any(parameter.name in offered for parameter in parameters)
    for parameter in parameters:
        variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.name not in offered and (unusable or parameter.default is parameter.empty) and not variadic:
            near = get_close_matches(parameter.name.lower(), offered, 1)
            fix = f"did you mean {near[0]!r}?" if near else "rename it, or wrap the function in one that does"
            raise ValueError(f"the parameter {parameter.name!r} is none of {', '.join(offered)}; {fix}")
    return tuple(parameter.name for parameter in parameters if parameter.name in offered)


def _named(
    function: Callable[..., Any], names: Sequence[str], config_type: Any, declared: dict[str, Any]
) -> dict[str, Any]:
    """The declarations with a name, and with a domain that takes the function's parameters."""
    domain = declared.get("domain", Domain())
    if isinstance(domain, Domain) and not domain.takes:
        domain = replace(domain, takes=tuple(entry.name for entry in fields(config_type) if entry.name in names))
    return {"name": getattr(function, "__name__", "function"), **declared, "domain": domain}
