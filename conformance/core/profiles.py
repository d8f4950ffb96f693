"""How hard a run searches. Budgets count cases, never seconds, so that results do not depend on the machine."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Profile:
    """A search budget. If `quick`, a rule runs only in its `quick_dtypes`, and in slow modes on its first edge case."""

    name: str
    generated_cases: int
    shrink_calls: int
    quick: bool = False


PROFILES = {
    profile.name: profile
    for profile in (Profile("quick", 2, 30, quick=True), Profile("default", 40, 100), Profile("deep", 400, 400))
}
