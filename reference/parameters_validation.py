"""Checks on parameters, each of which raises a `ValueError` that names the parameter."""

from dataclasses import fields
from difflib import get_close_matches
from typing import Any, Literal, get_args, get_origin


def require(holds: bool, name: str, value: object, expected: str) -> None:
    """Raise the `ValueError` that every bad parameter gets."""
    if not holds:
        raise ValueError(f"{name} must be {expected}, not {value!r}")


def require_choices(instance: Any) -> None:
    """Hold each `Literal` field of a dataclass to its choices."""
    for field in fields(instance):
        if get_origin(field.type) is Literal and (value := getattr(instance, field.name)) not in get_args(field.type):
            choices = get_args(field.type)
            near = get_close_matches(str(value).lower(), [choice for choice in choices if isinstance(choice, str)], 1)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            raise ValueError(f"{field.name} must be one of {', '.join(map(repr, choices))}, not {value!r}{hint}")


def require_count(name: str, value: float | None, least: int) -> None:
    if value is not None:
        require(value >= least and float(value).is_integer(), name, value, f"a whole number from {least}")
