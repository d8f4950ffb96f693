"""The two ways in which a run goes wrong without any rule being broken."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class UsageError(Exception):
    """Bad usage or input. The message is one line that names the cause and the fix."""


class AdapterError(Exception):
    """The adapter or the suite is at fault, and the library is not."""


def is_suite_module(module: str) -> bool:
    """Whether a module belongs to the suite. The drop-ins do not: they are tested like any other library."""
    return module.startswith("stepspec.") and not module.startswith("stepspec.safe")


def near_miss(name: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return a "did you mean" hint with the closest choice, or None if none is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    near = get_close_matches(name.lower()[:200], by_lower_case, 1, cutoff)
    return f"did you mean {by_lower_case[near[0]]!r}?" if near else None


def unknown(kind: str, name: str, choices: Iterable[str], fix: str) -> UsageError:
    """Build the error for an unknown name. It suggests the closest choice, or else shows `fix`."""
    return UsageError(f"no {kind} matches {name!r}; {near_miss(name, choices) or fix}")


def choose(kind: str, name: str, choices: Collection[str]) -> str:
    """Return the choice that matches `name`, ignoring case, or raise `UsageError`."""
    for choice in choices:
        if choice.lower() == name.lower():
            return choice
    raise unknown(kind, name, choices, f"the {kind}s are {', '.join(choices)}")


def one_line(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {lines[0][:200]}" if lines else type(error).__name__
