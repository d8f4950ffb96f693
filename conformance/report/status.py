"""The five statuses of a result, and the tally of a group of results."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from stepspec.conformance.core.results import Result

Status: TypeAlias = Literal["error", "new", "known", "pass", "unsupported"]

# The most severe first. Each mark has its own shape, so that none depends on colour.
MARKS: dict[Status, str] = {"error": "!", "new": "✕", "known": "▲", "pass": "✓", "unsupported": "∅"}
WORDS: dict[Status, str] = {
    "error": "error", "new": "new failure", "known": "known failure", "pass": "pass", "unsupported": "unsupported",
}  # fmt: skip
LEGEND: tuple[Status, ...] = ("pass", "known", "new", "error", "unsupported")


def status_of(result: Result) -> Status:
    if result.verdict == "fail":
        return "known" if result.known else "new"
    return result.verdict


def most_severe(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=list(MARKS).index, default="unsupported")


@dataclass(frozen=True)
class Tally:
    """Counts rules by status. A rule takes the worst status of its results, so extra modes do not inflate the count."""

    rules: Counter[Status]
    must: int
    should: int

    @staticmethod
    def of(results: Iterable[Result]) -> "Tally":
        by_rule: dict[tuple[str, str], Status] = {}
        for result in results:
            key = result.rule, result.level
            by_rule[key] = most_severe([status_of(result), by_rule.get(key, "unsupported")])
        broken = Counter(level for (_, level), status in by_rule.items() if status in ("new", "known"))
        return Tally(Counter(by_rule.values()), broken["MUST"], broken["SHOULD"])

    @property
    def status(self) -> Status:
        return most_severe(self.rules)

    @property
    def judged(self) -> int:
        return self.rules.total() - self.rules["unsupported"]

    @property
    def broken(self) -> str:
        """The broken rules as text, such as "2 MUST, 1 SHOULD"."""
        return ", ".join(f"{count} {level}" for count, level in [(self.must, "MUST"), (self.should, "SHOULD")] if count)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
