"""How hard a run searches. Budgets count cases, never seconds, so that results do not depend on the machine."""

from dataclasses import dataclass
from typing import TypeVar

Choice = TypeVar("Choice")


@dataclass(frozen=True)
class Profile:
    """`compiled_edges` limits the named edges in modes that compile for each one; None is no limit."""

    name: str
    generated_cases: int
    shrink_calls: int
    compiled_edges: int | None = None

    def pick(self, quick: Choice, default: Choice, deep: Choice) -> Choice:
        return {"quick": quick, "default": default, "deep": deep}[self.name]


PROFILES = {
    profile.name: profile
    for profile in (Profile("quick", 3, 30, compiled_edges=1), Profile("default", 40, 100), Profile("deep", 400, 400))
}
