"""Records the call that an adapter makes to its library, as source text, using a profiler hook."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

# These arguments are shown by name, since readers will pass their own.
_PLACEHOLDERS = ("optimizer", "params")


class Call:
    """The first call of the function or class `name`, with the objects that the adapter built for it."""

    def __init__(self, name: str):
        self.name = name
        self.lines: list[str] = []
        # Each object is kept alive with its text, so that its id is not reused.
        self._built: dict[int, tuple[object, str]] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        before = sys.getprofile()
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            sys.setprofile(before)

    def _on_event(self, frame: FrameType, event: str, returned: Any) -> None:
        if event != "call" or self.lines or _is_adapter(frame):
            return
        instance = frame.f_locals.get("self") if frame.f_code.co_name == "__init__" else None
        name = frame.f_code.co_name if instance is None else type(instance).__name__
        if name == self.name and not _only_forwards(frame):
            call, optimizer = (
                self._call_source(name, frame, instance),
                self._built.get(id(frame.f_locals.get("optimizer"))),
            )
            self.lines = [*([f"optimizer = {optimizer[1]}"] if optimizer else []), call]
        elif instance is not None and frame.f_back and _is_adapter(frame.f_back):
            self._built[id(instance)] = instance, self._call_source(name, frame, instance)

    def _call_source(self, name: str, frame: FrameType, instance: Any) -> str:
        given = inspect.getargvalues(frame)
        function = frame.f_globals.get(name) if instance is None else type(instance).__init__
        parameters = inspect.signature(function).parameters if callable(function) else {}
        values = {key: given.locals[key] for key in given.args if key != "self"}
        values |= given.locals[given.keywords] if given.keywords else {}
        shown = {key: key if key in _PLACEHOLDERS else self._value(value) for key, value in values.items()}
        defaults = {
            key: self._value(each.default) for key, each in parameters.items() if each.default is not each.empty
        }
        pairs = (
            f"{key}={text}" for key, text in shown.items() if key not in defaults or text not in (defaults[key], "...")
        )
        return f"{name}({', '.join(pairs)})"

    def _value(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, str):
            return repr(value)
        if id(value) in self._built:
            return self._built[id(value)][1]
        if isinstance(value, list | tuple):
            items = list(map(self._value, value))
            return "..." if "..." in items else repr(value) if not items else f"[{', '.join(items)}]"
        if isinstance(value, dict):
            entries = {key: self._value(item) for key, item in value.items()}
            pairs = ", ".join(f"{key!r}: {text}" for key, text in entries.items())
            return "..." if "..." in entries.values() else f"{{{pairs}}}"
        try:
            return repr(value.item()) if value.shape == () else "..."
        # Not an array; or one that is being traced, for which each framework has its own error.
        except Exception:
            return "..."


def _is_adapter(frame: FrameType) -> bool:
    return bool(frame.f_globals.get("__name__", "").startswith("stepspec."))


def _only_forwards(frame: FrameType) -> bool:
    """Whether the function has no named parameters but `self`, like a wrapper that takes `*args, **kwargs`."""
    return frame.f_code.co_argcount + frame.f_code.co_kwonlyargcount <= ("self" in frame.f_code.co_varnames[:1])
