"""Goes through an area's named edge cases as the reference's own variant, taking every parameter, would meet them."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from stepspec.adapters import EAGER, Domain, Subject
from stepspec.conformance.areas.catalog import AREAS, statement_of
from stepspec.conformance.core.profiles import PROFILES
from stepspec.conformance.core.setting import Setting
from stepspec.conformance.tools.vectors.records import config_of, fields_of


def never_called(*_: object) -> Any:
    raise AssertionError("a vector's bounds come from the reference alone")


def taking_everything(subject: Any) -> Any:
    return replace(subject, domain=Domain(tuple(field.name for field in fields_of(subject.config_type))))


def each_edge(subject: Subject, without: Collection[str] = ()) -> Iterator[tuple[Setting[Any], Any, dict[str, Any]]]:
    """The setting, the case, and the fields that every vector has."""
    area = AREAS[subject.area]
    for rule in (rule for rule in area.rules if rule.id not in without and not rule.lacks(subject)):
        for dtype in rule.dtypes_among(subject.dtypes, brief=False):
            setting, seen = Setting(subject, dtype, EAGER, PROFILES["default"]), set()
            for name, edge in rule.edges(setting).items():
                if (case := area.admit(rule, setting, edge)) is not None and repr(case) not in seen:
                    seen.add(repr(case))
                    head = {"rule": rule.id, "level": statement_of(rule.id).level, "name": name, "dtype": dtype}
                    yield setting, case, head | {"config": config_of(case.config)}
