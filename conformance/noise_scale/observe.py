"""Runs windows through an estimator, and spells the same call for a repro script."""

from dataclasses import dataclass, field

import numpy as np

from stepspec.adapters import MicroBatch, Reading
from stepspec.conformance.errors import AdapterError
from stepspec.conformance.noise_scale.case import Group, NoiseCase, NoiseSetting
from stepspec.conformance.repro.literals import array_literal
from stepspec.conformance.setting import LibraryRaised, expect_type


@dataclass
class Readings:
    """A reading, as floats, for each window that was completed, and the exception that ended the run, if one did."""

    each: list[Reading] = field(default_factory=list)
    error: LibraryRaised | None = None


def observe(setting: NoiseSetting, case: NoiseCase) -> Readings:
    readings = Readings()
    windows = [
        [MicroBatch([setting.put(leaf) for leaf in group.leaves(setting.dtype)], group.size) for group in window]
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
    """The run up to the window with this index, whose reading is `result`."""
    windows = [
        f"[{', '.join(_group_source(setting, group) for group in groups)}]" for groups in case.windows[: window + 1]
    ]
    lines = [f"windows = [{', '.join(windows)}]", "result = list(SUBJECT(config, windows, mode))[-1]"]
    return [*lines, f"observed = {observed}"] if observed else lines


def _group_source(setting: NoiseSetting, group: Group) -> str:
    framework = setting.subject.framework
    leaves = [
        framework.array_source(array_literal(leaf.astype(np.float64)), setting.dtype)
        for leaf in group.leaves(setting.dtype)
    ]
    batch = f"MicroBatch([{', '.join(leaves)}], {group.size})"
    return batch if group.copies == 1 else f"*({batch} for _ in range({group.copies}))"
