"""The filters of a run, and the results that they leave to be judged."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from stepspec.conformance.areas.catalog import AREAS, RULES
from stepspec.conformance.core.results import Key
from stepspec.conformance.runner.messages import SubjectInfo
from stepspec.conformance.util.errors import UsageError, unknown
from stepspec.reference.formats import DTYPES


@dataclass(frozen=True)
class Selection:
    """A run's filters. Each field holds case-insensitive globs, and an empty field selects everything."""

    areas: Sequence[str] = ()
    subjects: Sequence[str] = ()
    rules: Sequence[str] = ()
    dtypes: Sequence[str] = ()
    modes: Sequence[str] = ()

    def __post_init__(self) -> None:
        _require_matches("area", self.areas, list(AREAS), f"the areas are {', '.join(AREAS)}")
        _require_matches("rule", self.rules, list(RULES), "`stepspec list rules` shows them")
        _require_matches("dtype", self.dtypes, DTYPES, f"the dtypes are {', '.join(DTYPES)}")

    def selects(self, area: str, subject: str, rule: str, dtype: str, mode: str) -> bool:
        pairs = zip(
            (self.areas, self.subjects, self.rules, self.dtypes, self.modes),
            (area, subject, rule, dtype, mode),
            strict=True,
        )
        return all(not patterns or any(_matches(pattern, name) for pattern in patterns) for patterns, name in pairs)

    def keys(self, subject: SubjectInfo, quick: bool = False) -> list[Key]:
        return [
            Key(subject.name, rule.id, dtype, mode)
            for rule in AREAS[subject.area].rules
            if rule.is_for(subject.sharded)
            for dtype in rule.dtypes_among(subject.dtypes, quick and not self.dtypes)
            for mode in subject.modes
            if self.selects(subject.area, subject.name, rule.id, dtype, mode)
        ]

    def require_something_among(self, subjects: Sequence[SubjectInfo]) -> None:
        """Raise `UsageError` if a subject or mode filter matches nothing, or the filters together select no result."""
        modes = list(dict.fromkeys(mode for subject in subjects for mode in subject.modes))
        names = [subject.name for subject in subjects]
        _require_matches("subject", self.subjects, names, "`stepspec list subjects` shows them")
        _require_matches("mode", self.modes, modes, f"the modes are {', '.join(modes)}")
        if not any(self.keys(subject) for subject in subjects):
            raise UsageError("the filters match nothing together; drop one, or see `stepspec list subjects`")


def _matches(pattern: str, name: str) -> bool:
    return pattern.lower() == name.lower() or fnmatchcase(name.lower(), pattern.lower())


def _require_matches(kind: str, patterns: Iterable[str], names: Sequence[str], fix: str) -> None:
    for pattern in patterns:
        if not any(_matches(pattern, name) for name in names):
            raise unknown(kind, pattern, names, fix)
