"""Several rules look at one history. It is run once, since each run may cost a compilation or thousands of steps."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from stepspec.conformance.core.setting import LibraryRaised, Setting

_MOST_TRACES = 512


class _Trace(Protocol):
    error: LibraryRaised | None


Case = TypeVar("Case")
Trace = TypeVar("Trace", bound=_Trace)


def cached_trace(observe: Callable[[Setting[Any], Case], Trace], setting: Setting[Any], case: Case) -> Trace:
    """What `observe` gives, from `setting.traces` if it is there. The caller must not change it."""
    if (traces := setting.traces) is None:
        return observe(setting, case)
    key = repr((setting.subject.name, setting.dtype, setting.mode.name, case))
    kept, devices = traces.pop(key, (None, set()))
    try:
        trace: Trace = kept or observe(replace(setting, devices=devices), case)
    finally:
        setting.devices.update(devices)
    # An exception holds its frames, and with them the library's objects.
    if trace.error is None:
        traces[key] = trace, devices
    if len(traces) > _MOST_TRACES:
        del traces[next(iter(traces))]
    return trace
