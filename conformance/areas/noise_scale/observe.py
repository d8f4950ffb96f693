"""Runs windows through an estimator, and writes the same call as source for a repro script."""

from dataclasses import dataclass, field

from stepspec.adapters import MicroBatch, Reading
from stepspec.conformance.areas.noise_scale.case import Group, NoiseCase, NoiseSetting
from stepspec.conformance.core.literals import array_literal, list_literal, split_source
from stepspec.conformance.core.setting import LibraryRaised, expect_type
from stepspec.conformance.core.trace_cache import cached_trace
from stepspec.conformance.util.errors import AdapterError


@dataclass
class Readings:
    """A reading, as floats, for each window that was completed, and the exception that ended the run, if one did."""

    each: list[Reading] = field(default_factory=list)
    error: LibraryRaised | None = None


def observe(setting: NoiseSetting, case: NoiseCase) -> Readings:
    # Large models are not cached: they are seldom run twice, and their traces are large.
    return cached_trace(_run, setting, case) if case.layout is None else _run(setting, case)


def _run(setting: NoiseSetting, case: NoiseCase) -> Readings:
    readings = Readings()
    windows = [
        [
            MicroBatch([setting.put(leaf) for leaf in group.leaves(setting.dtype, case.layout)], group.size)
            for group in window
        ]
        for window in case.each_window()
    ]
    try:
        produced = iter(setting.call(setting.subject.measure, case.config, windows, setting.mode.name))
        for _ in windows:
            if (returned := setting.call(next, produced, None)) is None:
                raise AdapterError("measure must give a Reading for each window")
            *terms, status = expect_type(returned, Reading, "measure")
            scale, signal, noise = (None if term is None else setting.get_number(term, "a reading") for term in terms)
            readings.each.append(Reading(scale, signal, noise, status))
    except LibraryRaised as error:
        readings.error = error
    return readings


def script(setting: NoiseSetting, case: NoiseCase, window: int, observed: str | None = None) -> list[str]:
    """Source lines that run up to the window at index `window`, and leave its reading in `result`."""
    windows = [
        f"[{', '.join(_group_source(setting, case, group) for group in groups)}]"
        for groups in case.windows[: window + 1]
    ]
    listed = f"[{', '.join(windows)}]"
    if window >= len(windows):
        listed = f"[window for _ in range({case.rounds}) for window in {listed}][:{window + 1}]"
    lines = [f"windows = {listed}", "result = list(SUBJECT(config, windows, mode))[-1]"]
    return [*lines, f"observed = {observed}"] if observed else lines


def _group_source(setting: NoiseSetting, case: NoiseCase, group: Group) -> str:
    framework = setting.subject.framework
    if case.layout is None:
        sources = (framework.array_source(array_literal(leaf), setting.dtype) for leaf in group.leaves(setting.dtype))
        leaves = f"[{', '.join(sources)}]"
    else:
        vector = f"np.bincount({group.positions(case.layout)}, {list_literal(group.values)})"
        leaves = split_source(framework, vector, case.layout, setting.dtype)
    batch = f"MicroBatch({leaves}, {group.size})"
    return batch if group.copies == 1 else f"*({batch} for _ in range({group.copies}))"
