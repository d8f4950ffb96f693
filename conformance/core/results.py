"""The verdict for one subject, rule, dtype and mode, as reports hold it."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, cast

from stepspec.conformance.core.spec import Level
from stepspec.conformance.util.text import number
from stepspec.reference.formats import DType

Verdict: TypeAlias = Literal["pass", "fail", "unsupported", "error"]
Kind: TypeAlias = Literal["bug", "by-design"]


@dataclass(frozen=True)
class Key:
    """Identifies one result."""

    subject: str
    rule: str
    dtype: DType
    mode: str

    def __str__(self) -> str:
        return f"{self.subject} {self.rule} {self.dtype} {self.mode}"

    def seed(self, run_seed: int) -> int:
        """Derive this result's seed from the run's, so that filters and the number of workers change no result."""
        return int.from_bytes(hashlib.sha256(f"{run_seed} {self}".encode()).digest()[:8], "big")


@dataclass(frozen=True)
class Explanation:
    """What a baseline says about a known failure."""

    id: str
    kind: Kind
    reason: str
    link: str | None = None


@dataclass(frozen=True)
class Plot:
    """Values by step. `observed` is shorter than `steps` if the run raised; `reference` is empty if there is none."""

    quantity: Literal["rate", "loss scale"]
    steps: tuple[int, ...]
    observed: tuple[float, ...]
    reference: tuple[float, ...]
    first_wrong: int


@dataclass(frozen=True)
class Failure:
    """One way of breaking a rule, with the smallest input found.

    `edge` is the input's name if it is an edge case. `drop_in` names the part of `stepspec.safe` that can replace the
    subject and passes the rule.
    """

    symptom: str
    what: str
    observed: float | str
    acceptable: tuple[float, float] | str
    input: dict[str, Any]
    input_text: tuple[str, ...]
    facts: dict[str, float] = field(default_factory=dict)
    edge: str | None = None
    known: Explanation | None = None
    repro: str | None = None
    plot: Plot | None = None
    drop_in: str | None = None


@dataclass(frozen=True)
class Result:
    """The verdict for one subject, rule, dtype and mode.

    `known` is true only if every failure is a known one. `now_passing` holds the ids of known failures that did not
    occur. `untried_edges` names the edge cases that lie outside the subject's domain. `fallback` is the framework's
    warning that it ran some operation on the CPU instead of the device. `deciding_seed` is set if the verdict rests on
    a generated case, which another seed may not draw.

    A result with the rule "*" stands for a whole target that could not be imported.
    """

    target: str
    subject: str
    area: str
    rule: str
    level: Level
    dtype: str
    mode: str
    verdict: Verdict
    known: bool = False
    cases: int = 0
    reason: str | None = None
    failures: tuple[Failure, ...] = ()
    now_passing: tuple[str, ...] = ()
    regression: bool = False
    newer_than_baseline: bool = False
    device: str | None = None
    shimmed: bool = False
    untried_edges: tuple[str, ...] = ()
    fallback: str | None = None
    deciding_seed: int | None = None

    @property
    def key(self) -> Key:
        return Key(self.subject, self.rule, cast(DType, self.dtype), self.mode)

    @property
    def is_new_failure(self) -> bool:
        return self.verdict == "fail" and not self.known

    def exit_status(self, strict: bool) -> int:
        if self.verdict == "error":
            return 3
        counts = self.is_new_failure and not self.newer_than_baseline and (strict or self.level == "MUST")
        return int(counts or self.regression or (strict and bool(self.now_passing)))


def headline(result: Result) -> str:
    return f"{result.rule} ({result.level}): {result.subject}, {result.dtype}, {result.mode}"


def observed_text(failure: Failure) -> str:
    return failure.observed if isinstance(failure.observed, str) else number(failure.observed)


def acceptable_text(failure: Failure) -> str:
    if isinstance(failure.acceptable, str):
        return failure.acceptable
    low, high = map(number, failure.acceptable)
    return low if low == high else f"{low} to {high}"
