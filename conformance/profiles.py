"""How hard a run searches. Budgets count cases, never seconds, so that results do not depend on the machine."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Profile:
    """`compiled_edges` limits the named edges in modes that compile for each one; None is no limit."""

    name: str
    generated_cases: int
    shrink_calls: int
    compiled_edges: int | None = None


PROFILES = {
    profile.name: profile
    for profile in (Profile("quick", 2, 30, compiled_edges=1), Profile("default", 40, 100), Profile("deep", 400, 400))
}
