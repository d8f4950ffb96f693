"""Searches for a declaration that fits what a subject does better than its own does."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any, get_args

from stepspec.adapters import Subject, Unsupported
from stepspec.conformance.areas.catalog import RULES
from stepspec.conformance.core.setting import Setting
from stepspec.conformance.tools.doctor.trial import edge_cases
from stepspec.conformance.util.errors import AdapterError

Changes = dict[str, Any]

_WARMUP = ("warmup_offset", "warmup_extra", "warmup_curve")
_DECAY = ("decay_offset", "decay_extra", "decay_clock")
_SMALL = (0.0, 1e-6, 1e-5, 1e-7, 1e-8, 1e-12)
_NUMBERS: dict[str, tuple[float | None, ...]] = {
    "eps": _SMALL,
    "norm_floor": _SMALL,
    "default_floor": (*(2.0**-power for power in range(25)), 2.0**-126, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8, None),
    "default_abort_scale": (None, 1e-4, 1e-3, 1e-2, 1e-1),
    "shape": ("cosine", "linear", "one-minus-sqrt", "polynomial", "constant"),  # type: ignore[dict-item]
}
# For each area, the rules that tell declarations apart, each with the groups of fields that are searched together.
_SEARCHES: dict[str, list[tuple[str, list[tuple[str, ...]]]]] = {
    "clipping": [
        ("CLIP-RESULT", [("kind", "unit_axis"), ("eps",), ("norm_floor",)]),
        ("CLIP-ZERO-THRESHOLD", [("zero_threshold",)]),
        ("CLIP-NONFINITE", [("nonfinite",)]),
    ],
    "loss-scale": [
        ("SCALE-HYSTERESIS", [("hysteresis",)]),
        ("SCALE-FLOOR", [("default_floor", "at_floor"), ("default_abort_scale",)]),
        ("SCALE-CEILING", [("at_top", "detects")]),
    ],
    "schedule": [
        ("SCHED-VALUE", [_WARMUP, ("shape", *_DECAY)]),
        ("SCHED-PAST-END", [("after_end",)]),
        ("SCHED-ZERO-PEAK", [("zero_peak",)]),
        ("SCHED-GROUPS", [("group_end",)]),
    ],
    "noise-scale": [
        ("NOISE-GROUP-SIZES", [("estimator",)]),
        ("NOISE-SMOOTHING", [("smoothing_start", "smoothing_clock")]),
        ("NOISE-SINGLE-GROUP", [("after_single",)]),
    ],
    "accumulation": [
        ("ACC-BIG-BATCH", [("reduction",)]),
        ("ACC-SHORT-WINDOW", [("short_window",)]),
        ("ACC-NONFINITE", [("overflow",)]),
        ("ACC-SCHEDULE-ONCE", [("schedule_clock",)]),
    ],
    "step": [
        ("STEP-UPDATE", [("reduction",)]),
        ("STEP-OVERFLOW-IN-WINDOW", [("overflow", "short_window")]),
        ("STEP-SCHEDULE", [("schedule_clock",)]),
        ("STEP-COUNTER", [("counter",)]),
        ("STEP-ABSENT-BATCH", [("absent_batch",)]),
    ],
}


def better_declaration(setting: Setting[Any]) -> str | None:
    """Only changes under which a rule that fails now has no wrong value left are named."""
    changes: Changes = {}
    mended = []
    for rule, groups in _SEARCHES[setting.subject.area]:
        if found := _mend(setting, rule, groups, changes):
            changes |= found
            mended.append(rule)
    if not changes:
        return None
    words = ", ".join(f"{name}={_spelt(value)}" for name, value in changes.items())
    return (
        f"it matches {words}{_in_words(_declared(setting.subject, changes), changes)}. If that is intended, declare "
        f"{_declaration(setting.subject, changes)}, under which the edge cases of {', '.join(mended)} pass"
    )


def _mend(setting: Setting[Any], rule: str, groups: list[tuple[str, ...]], earlier: Changes) -> Changes:
    found: Changes = {}
    wrong = _wrong_values(setting, rule, earlier)
    if not wrong:
        return {}
    if setting.subject.area == "schedule" and setting.dtype == "float64":
        groups = [*groups, ("dtypes",)]
    for group in groups:
        for candidate in _candidates(_declared(setting.subject, earlier | found), group):
            kept = {name: value for name, value in found.items() if name not in group}
            if (count := _wrong_values(setting, rule, earlier | kept | candidate)) is not None and count < wrong:
                found, wrong = kept | candidate, count
            if not wrong:
                return found
    return {}


def _candidates(subject: Any, group: tuple[str, ...]) -> Iterator[Changes]:
    """The fewest changes first."""
    types = {field.name: field.type for holder in (subject, subject.variant) for field in fields(holder)}
    pools = [[("float32",)] if name == "dtypes" else _NUMBERS.get(name, get_args(types[name])) for name in group]
    current = {name: getattr(subject.variant if hasattr(subject.variant, name) else subject, name) for name in group}
    differences = (
        {name: value for name, value in zip(group, values, strict=True) if value != current[name]}
        for values in itertools.product(*([current[name], *pool] for name, pool in zip(group, pools, strict=True)))
    )
    yield from sorted({repr(each): each for each in differences if each}.values(), key=len)


def _wrong_values(setting: Setting[Any], rule: str, changes: Changes) -> int | None:
    """None if no case of the rule runs under these changes."""
    try:
        subject = _declared(setting.subject, changes)
    except ValueError:
        return None
    dtype = changes["dtypes"][0] if "dtypes" in changes else setting.dtype
    changed = replace(setting, subject=subject, dtype=dtype)
    counts = []
    for case in edge_cases(RULES[rule], changed):
        try:
            counts.append(len(list(RULES[rule].check(changed, case))))
        except Unsupported:
            continue
        except AdapterError:
            if not changes:
                raise
            return None
    return sum(counts) if counts else None


def _declared(subject: Any, changes: Changes) -> Any:
    own = {name: value for name, value in changes.items() if not hasattr(subject.variant, name)}
    variant = replace(subject.variant, **{name: value for name, value in changes.items() if name not in own})
    if "shape" in own:
        # The adapter must go on doing what it did, and it may read the shape.
        own["build"] = lambda config, *rest: subject.build(replace(config, shape=subject.shape), *rest)
    return replace(subject, variant=variant, **own)


def _declaration(subject: Subject, changes: Changes) -> str:
    variant = _declared(subject, changes).variant
    parts = [f"{name}={_spelt(value)}" for name, value in changes.items() if not hasattr(variant, name)]
    if len(parts) < len(changes):
        values = [(field.name, getattr(variant, field.name), field.default) for field in fields(variant)]
        arguments = ", ".join(f"{name}={_spelt(value)}" for name, value, default in values if value != default)
        parts.append(f"variant={type(variant).__name__}({arguments})")
    return " and ".join(parts)


def _in_words(subject: Any, changes: Changes) -> str:
    if not {"warmup_offset", "decay_offset"} & set(changes):
        return ""
    variant, takes = subject.variant, subject.domain.free
    phases = {(variant.warmup_offset, variant.warmup_extra)} if "warmup" in takes else set()
    phases |= {(variant.decay_offset, variant.decay_extra)} if subject.shape != "constant" else set()
    if phases == {(1, 0)}:
        return ": it counts steps from 1"
    return ": it runs an update late" if phases == {(-1, 0)} else ""


def _spelt(value: Any) -> str:
    return re.sub(r"e-0(\d)$", r"e-\1", repr(value))
