"""The options and subjects that the drop-in schedules of all three frameworks share."""

from collections.abc import Callable
from typing import Any

from stepspec.adapters import Domain, ScheduleConfig, ScheduleSubject

_FIELDS = ("peak", "start", "end", "warmup", "stable", "decay")


def options(config: ScheduleConfig) -> dict[str, Any]:
    return {
        "warmup_steps": config.warmup,
        "decay_steps": config.decay,
        "stable_steps": config.stable,
        "shape": "linear" if config.shape == "polynomial" else config.shape,
        "power": config.power,
    }


def each_shape(
    name: str, build: Callable[..., Any], takes: tuple[str, ...] = (), tied: Any = None, **declared: Any
) -> list[ScheduleSubject]:
    shapes: dict[Any, tuple[str, ...]] = {"cosine": ("power",), "polynomial": ("power",), "one-minus-sqrt": ()}
    return [
        ScheduleSubject(
            f"{name}:{shape}", build, shape, domain=Domain((*_FIELDS, *own, *takes), tied=tied or {}), **declared
        )
        for shape, own in shapes.items()
    ]
