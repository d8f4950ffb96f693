"""Searches for a variant, or other declared fields, that match a subject's behaviour better than its current ones."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import Any, get_args

from stepspec.adapters import Subject, Unsupported
from stepspec.conformance.areas.catalog import AREAS, RULES
from stepspec.conformance.core.setting import Setting
from stepspec.conformance.tools.doctor.trial import edge_cases
from stepspec.conformance.util.errors import AdapterError

Changes = dict[str, Any]


def better_declaration(setting: Setting[Any]) -> str | None:
    """Return advice on what to declare, or None. It suggests only changes that make a rule's edge cases pass."""
    changes: Changes = {}
    fixed_rules = []
    search = AREAS[setting.subject.area].variant_search
    for rule, groups in search.rules.items():
        if found := _changes_that_fix(setting, rule, groups, changes):
            changes |= found
            fixed_rules.append(rule)
    if not changes:
        return None
    words = ", ".join(f"{name}={_value_text(value)}" for name, value in changes.items())
    if meaning := search.explain(_redeclared(setting.subject, changes), changes):
        words += f": {meaning}"
    return (
        f"it matches {words}. If that is intended, declare "
        f"{_declaration(setting.subject, changes)}, under which the edge cases of {', '.join(fixed_rules)} pass"
    )


def _changes_that_fix(setting: Setting[Any], rule: str, groups: Sequence[tuple[str, ...]], earlier: Changes) -> Changes:
    found: Changes = {}
    wrong = _count_mismatches(setting, rule, earlier)
    if not wrong:
        return {}
    # Only a subject that is run in float64 can be declared with too much precision.
    for group in (group for group in groups if "dtypes" not in group or setting.dtype == "float64"):
        for candidate in _candidates(_redeclared(setting.subject, earlier | found), group):
            kept = {name: value for name, value in found.items() if name not in group}
            if (count := _count_mismatches(setting, rule, earlier | kept | candidate)) is not None and count < wrong:
                found, wrong = kept | candidate, count
            if not wrong:
                return found
    return {}


def _candidates(subject: Any, group: tuple[str, ...]) -> Iterator[Changes]:
    """Yield each way to change the fields in `group`, those with the fewest changes first."""
    types = {field.name: field.type for holder in (subject, subject.variant) for field in fields(holder)}
    pools = [AREAS[subject.area].variant_search.values.get(name, get_args(types[name])) for name in group]
    current = {name: getattr(subject.variant if hasattr(subject.variant, name) else subject, name) for name in group}
    differences = (
        {name: value for name, value in zip(group, values, strict=True) if value != current[name]}
        for values in itertools.product(*([current[name], *pool] for name, pool in zip(group, pools, strict=True)))
    )
    yield from sorted({repr(each): each for each in differences if each}.values(), key=len)


def _count_mismatches(setting: Setting[Any], rule: str, changes: Changes) -> int | None:
    """Count the mismatches on the rule's edge cases under `changes`, or return None if no case runs."""
    try:
        subject = _redeclared(setting.subject, changes)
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


def _redeclared(subject: Any, changes: Changes) -> Any:
    own = {name: value for name, value in changes.items() if not hasattr(subject.variant, name)}
    variant = replace(subject.variant, **{name: value for name, value in changes.items() if name not in own})
    return AREAS[subject.area].variant_search.redeclare(subject, variant=variant, **own)


def _declaration(subject: Subject, changes: Changes) -> str:
    variant = _redeclared(subject, changes).variant
    parts = [f"{name}={_value_text(value)}" for name, value in changes.items() if not hasattr(variant, name)]
    if len(parts) < len(changes):
        values = [(field.name, getattr(variant, field.name), field.default) for field in fields(variant)]
        arguments = ", ".join(f"{name}={_value_text(value)}" for name, value, default in values if value != default)
        parts.append(f"variant={type(variant).__name__}({arguments})")
    return " and ".join(parts)


def _value_text(value: Any) -> str:
    return re.sub(r"e-0(\d)$", r"e-\1", repr(value))
