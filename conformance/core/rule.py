"""How a rule is checked, and what the engine needs to know of an area."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, TypeVar

from hypothesis.strategies import SearchStrategy

from stepspec.conformance.core.large_cases import Reach
from stepspec.conformance.core.mismatch import Facts, Mismatch
from stepspec.conformance.core.results import Plot
from stepspec.conformance.core.setting import Setting, SubjectKind
from stepspec.reference.formats import DTYPES, DType

# A frozen dataclass of plain data, with a `config`.
Case = TypeVar("Case")
AnySetting = TypeVar("AnySetting")


@dataclass(frozen=True)
class Rule(Generic[SubjectKind, Case]):
    """The check of one statement in the specification.

    Named `edges` run first, then cases from `strategy`. Each is fitted to the subject's domain, and runs only if
    the rule still `covers` it. `lacks` gives the reason why a subject cannot be held to the rule at all.
    `effort` scales the number of generated cases, and `telling` holds the dtypes that a brief profile keeps.
    `far_edges` are large or long, so they run last, and only if nothing smaller has failed.
    `ranks` says which subjects it is for: those on one rank, those that take placements, or both.
    """

    id: str
    check: Callable[[Setting[SubjectKind], Case], Iterable[Mismatch]]
    edges: Callable[[Setting[SubjectKind]], Mapping[str, Case]]
    strategy: Callable[[Setting[SubjectKind]], SearchStrategy[Case]]
    covers: Callable[[Setting[SubjectKind], Case], bool]
    lacks: Callable[[SubjectKind], str | None] = lambda subject: None
    dtypes: tuple[DType, ...] = DTYPES
    effort: float = 1.0
    telling: tuple[DType, ...] = ("float32",)
    ranks: Literal["one", "several", "any"] = "one"
    far_edges: Callable[[Setting[SubjectKind], Reach], Mapping[str, Case]] = lambda setting, reach: {}

    def is_for(self, sharded: bool) -> bool:
        return self.ranks in ("any", "several" if sharded else "one")

    def dtypes_among(self, offered: tuple[DType, ...], brief: bool) -> list[DType]:
        shared = [dtype for dtype in offered if dtype in self.dtypes]
        return ([dtype for dtype in shared if dtype in self.telling] or shared[:1]) if brief else shared


@dataclass(frozen=True)
class Covers(Generic[AnySetting, Case]):
    """Covers the cases that have every `required` trait, and no others but those `allowed`."""

    traits: Callable[[AnySetting, Case], set[str]]
    required: tuple[str, ...]
    allowed: tuple[str, ...]

    def __call__(self, setting: AnySetting, case: Case) -> bool:
        return set(self.required) <= self.traits(setting, case) <= {*self.required, *self.allowed}


def fit_config(setting: Setting[Any], case: Any) -> Any:
    """The case with its config moved into the subject's domain, or None if there is no such config."""
    config = setting.subject.domain.fit(case.config)
    return None if config is None else replace(case, config=config)


@dataclass(frozen=True)
class Area(Generic[SubjectKind, Case]):
    """`entry` gives the adapter's callable, and `facts` names the numbers that a region may mention.

    `plot` runs a failing case again, given the rule's id and the failure's facts.
    """

    name: str
    case_type: type[Case]
    rules: tuple[Rule[SubjectKind, Case], ...]
    describe: Callable[[Case], list[str]]
    entry: Callable[[SubjectKind], Callable[..., Any]]
    facts: tuple[str, ...]
    fit: Callable[[Setting[SubjectKind], Case], Case | None] = fit_config
    plot: Callable[[Setting[SubjectKind], Case, str, Facts], Plot] | None = None

    def admit(self, rule: Rule[SubjectKind, Case], setting: Setting[SubjectKind], case: Case) -> Case | None:
        """The case as the subject can take it, if the rule still covers that."""
        fitted = self.fit(setting, case)
        return fitted if fitted is not None and rule.covers(setting, fitted) else None


def needs(parameter: str, feature: str) -> Callable[[Any], str | None]:
    """A `lacks` for the rules about a parameter that not every subject has."""

    def lacks(subject: Any) -> str | None:
        return None if parameter in subject.domain.named else f"no {feature}"

    return lacks


def lacks_sizes(subject: Any) -> str | None:
    return None if subject.takes_sizes else "it cannot be told the size of a micro-batch"
