"""Caches traces. Several rules check the same case, and running it may cost a compilation or thousands of steps."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from stepspec.conformance.core.setting import LibraryRaised, Setting

_MAX_TRACES = 512


class _Trace(Protocol):
    error: LibraryRaised | None


Case = TypeVar("Case")
Trace = TypeVar("Trace", bound=_Trace)


def cached_trace(observe: Callable[[Setting[Any], Case], Trace], setting: Setting[Any], case: Case) -> Trace:
    """Return `observe(setting, case)`, cached in `setting.traces`. The caller must not modify the trace."""
    if (traces := setting.traces) is None:
        return observe(setting, case)
    key = repr((setting.subject.name, setting.dtype, setting.mode.name, case))
    kept, devices = traces.pop(key, (None, set()))
    try:
        trace: Trace = kept or observe(replace(setting, devices=devices), case)
    finally:
        setting.devices.update(devices)
    # Traces with an error are not cached: the exception would keep the library's objects alive through its frames.
    if trace.error is None:
        traces[key] = trace, devices
    if len(traces) > _MAX_TRACES:
        del traces[next(iter(traces))]
    return trace
