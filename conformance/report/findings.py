"""The defects behind the failures, the most harmful first."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from stepspec.conformance.areas.catalog import AREAS
from stepspec.conformance.core.results import Explanation, Failure, Result
from stepspec.conformance.report.gather import Entry

TIERS = (
    "Silently wrong",
    "Stops the run",
    "Breaks a MUST by design",
    "Hazards",
)
_AREA_RANK = {area.name: area.priority for area in AREAS.values()}
_RULE_RANK = {rule.id: index for area in AREAS.values() for index, rule in enumerate(area.rules)}
_INHERITED = re.compile(r"^Inherited from \w+\. ")


@dataclass
class Example:
    entry: Entry
    result: Result
    failure: Failure

    @property
    def harm(self) -> tuple[int, int, int]:
        """The sort key, most harmful first: the index in `TIERS`, the area's priority, and the rule's position."""
        known, symptom = self.failure.known, self.failure.symptom
        if self.result.level == "SHOULD":
            tier = 3
        elif known and known.kind == "by-design":
            tier = 2
        else:
            tier = int(symptom.startswith("raises:") or symptom in ("crash", "hang"))
        return tier, _AREA_RANK.get(self.result.area, len(_AREA_RANK)), _RULE_RANK.get(self.result.rule, 0)


@dataclass
class Finding:
    """One defect, with the libraries that inherit it. New failures are grouped by subject and rule instead."""

    seen: list[Example] = field(default_factory=list)

    @property
    def example(self) -> Example:
        """The example to show: from the library that has the defect, the most harmful, with the shortest input."""
        return min(
            self.seen, key=lambda s: (_is_inherited(s.failure.known), s.harm, len("".join(s.failure.input_text)))
        )

    @property
    def tier(self) -> str:
        return TIERS[self.example.harm[0]]

    @property
    def entries(self) -> list[Entry]:
        return list({id(each.entry): each.entry for each in [self.example, *self.seen]}.values())

    @property
    def rules(self) -> list[str]:
        return list(dict.fromkeys(each.result.rule for each in [self.example, *self.seen]))


def findings(entries: Iterable[Entry]) -> list[Finding]:
    found: dict[tuple[str, ...], Finding] = {}
    for entry in entries:
        for result in entry.results:
            for failure in result.failures:
                known = failure.known
                key = (
                    (known.id, _INHERITED.sub("", known.reason))
                    if known
                    else (entry.target, result.subject, result.rule)
                )
                found.setdefault(key, Finding()).seen.append(Example(entry, result, failure))
    return sorted(found.values(), key=lambda finding: finding.example.harm)


def _is_inherited(known: Explanation | None) -> bool:
    return bool(known and _INHERITED.match(known.reason))
