"""The two ways in which a run goes wrong without any rule being broken."""

from collections.abc import Iterable
from difflib import get_close_matches


class UsageError(Exception):
    """Bad usage or input. The message is one line that names the cause and the fix."""


class AdapterError(Exception):
    """The adapter or the suite is at fault, and the library is not."""


def unknown(kind: str, name: str, choices: Iterable[str], fix: str) -> UsageError:
    by_lower_case = {choice.lower(): choice for choice in choices}
    near = get_close_matches(name.lower(), by_lower_case, n=1)
    return UsageError(f"no {kind} matches {name!r}; " + (f"did you mean {by_lower_case[near[0]]!r}?" if near else fix))


def one_line(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {lines[0][:200]}" if lines else type(error).__name__
