"""The outcome of `stepspec compare` for one subject."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeAlias

from stepspec.adapters import Unsupported
from stepspec.conformance.core.setting import Setting
from stepspec.conformance.util.text import number


@dataclass(frozen=True)
class Comparison:
    """One subject's outcome. `step` is where it first departs: a schedule counts from 0, and a scaler from 1."""

    subject: str
    outcome: Literal["agrees", "departs", "cannot", "other-shape", "error"]
    text: str = ""
    step: int | None = None
    mode: str = ""
    call: tuple[str, ...] = ()


# A context manager that records the call that the adapter makes to its library.
CallRecorder: TypeAlias = AbstractContextManager[None]
Comparer: TypeAlias = Callable[[Setting[Any], Any, CallRecorder], Comparison]


def require_same(wanted: Any, fitted: Any) -> None:
    """Raise `Unsupported` if fitting a config to the subject's domain has changed it."""
    if fitted is None:
        raise Unsupported("the configuration lies outside its domain")
    pairs = [(field.name, getattr(wanted, field.name), getattr(fitted, field.name)) for field in fields(wanted)]
    changed = [
        f"{name} would be {_shown(near)}, not {_shown(given)}"
        for name, given, near in pairs
        if given != near and not (isinstance(given, float) and isinstance(near, float) and math.isclose(given, near))
    ]
    if changed:
        raise Unsupported("; ".join(changed))


def _shown(value: object) -> str:
    return number(value) if isinstance(value, float) else repr(value)
