"""Failures on file: the lists that ship with the suite, and a user's own baseline, which has the same format."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from stepspec.conformance import region
from stepspec.conformance.catalog import RULES, area_of
from stepspec.conformance.codec import DecodeError, decode
from stepspec.conformance.errors import UsageError, unknown
from stepspec.conformance.mismatch import SYMPTOMS, Facts
from stepspec.conformance.results import Explanation, Key, Kind
from stepspec.reference.formats import DType

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Sighting:
    """Where a known failure shows: under `rule`, for every combination of these subjects, dtypes and modes."""

    rule: str
    subjects: tuple[str, ...]
    dtypes: tuple[DType, ...]
    modes: tuple[str, ...]
    symptoms: tuple[str, ...]
    input: dict[str, Any]
    region: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.rule not in RULES:
            raise ValueError(str(unknown("rule", self.rule, RULES, "`stepspec list rules` shows them")))
        for symptom in self.symptoms:
            if symptom not in SYMPTOMS and not symptom.startswith("raises:"):
                raise ValueError(f"the symptom {symptom!r} is none of {', '.join(SYMPTOMS)}, raises:ExceptionName")
        region.require_valid(self.region, area_of(self.rule).facts)
        self.case()

    def case(self) -> Any:
        return decode(area_of(self.rule).case_type, self.input, "input")

    def concerns(self, key: Key) -> bool:
        return (
            key.rule == self.rule
            and key.subject in self.subjects
            and key.dtype in self.dtypes
            and key.mode in self.modes
        )

    def matches(self, symptom: str, facts: Facts) -> bool:
        return symptom in self.symptoms and region.contains(self.region, facts)


@dataclass(frozen=True)
class KnownFailure:
    """One defect. It holds once each package in `since` has reached its version, until each in `fixed_in` has."""

    id: str
    kind: Kind
    reason: str
    seen: tuple[Sighting, ...]
    link: str | None = None
    hardware_dependent: bool = False
    fixed_in: dict[str, str] = field(default_factory=dict)
    since: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for version in (*self.fixed_in.values(), *self.since.values()):
            Version(version)

    @property
    def explanation(self) -> Explanation:
        return Explanation(self.id, self.kind, " ".join(self.reason.split()), self.link)

    def holds_for(self, versions: Mapping[str, str]) -> bool:
        def before(bounds: Mapping[str, str]) -> bool:
            return any(Version(versions[name]) < Version(bound) for name, bound in bounds.items())

        try:
            return not before(self.since) and (not self.fixed_in or before(self.fixed_in))
        except (KeyError, InvalidVersion):
            return True


@dataclass(frozen=True)
class Baseline:
    """`passed` holds the results that passed, as "subject rule dtype mode", and `rules` the rules that then existed."""

    format_version: int = FORMAT_VERSION
    failure: tuple[KnownFailure, ...] = ()
    passed: tuple[str, ...] = ()
    rules: tuple[str, ...] | None = None

    def on_file(self, key: Key, versions: Mapping[str, str]) -> list[tuple[KnownFailure, Sighting]]:
        pairs = [(failure, sighting) for failure in self.failure for sighting in failure.seen if sighting.concerns(key)]
        return [(failure, sighting) for failure, sighting in pairs if failure.holds_for(versions)]


def first_match(on_file: list[tuple[KnownFailure, Sighting]], symptom: str, facts: Facts) -> KnownFailure | None:
    """Where regions overlap, the failure that comes first in the file is taken for the cause."""
    return next((failure for failure, sighting in on_file if sighting.matches(symptom, facts)), None)


def shipped(target: str) -> Baseline:
    """The known failures of a built-in target."""
    source = files("stepspec.conformance") / "known_failures" / f"{target}.toml"
    return read(source) if source.is_file() else Baseline()


def read(source: Path | Traversable) -> Baseline:
    try:
        data = tomllib.loads(source.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read the baseline {source}: {error.strerror}; check the path") from error
    except (UnicodeDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"the baseline {source} is not UTF-8 TOML: {error}") from error
    version = data.get("format_version")
    if version != FORMAT_VERSION:
        newer = isinstance(version, int) and version > FORMAT_VERSION
        fix = "upgrade stepspec" if newer else f"start it with `format_version = {FORMAT_VERSION}`"
        raise UsageError(f"the baseline {source} has format version {version!r}; {fix}")
    try:
        return decode(Baseline, data)
    except DecodeError as error:
        raise UsageError(f"the baseline {source}: {error}") from error
