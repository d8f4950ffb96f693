"""The inputs on which a known failure is expected: comparisons over a mismatch's facts, such as "norm >= 256"."""

import operator
import re
from collections.abc import Iterable

from stepspec.conformance.core.mismatch import Facts

_OPERATORS = {
    "<=": operator.le, ">=": operator.ge, "==": operator.eq, "!=": operator.ne, "<": operator.lt, ">": operator.gt,
}  # fmt: skip
_COMPARISON = re.compile(rf"\s*(\w+)\s*({'|'.join(_OPERATORS)})\s*(\S+)\s*")


def contains(region: Iterable[str], facts: Facts) -> bool:
    """Whether every condition holds. A condition is one comparison, or several joined by "or"."""
    return all(any(_holds(part, facts) for part in condition.split(" or ")) for condition in region)


def require_valid(region: Iterable[str], fact_names: tuple[str, ...]) -> None:
    for part in (part for condition in region for part in condition.split(" or ")):
        name, _, other = _parse(part)
        for fact in (name, other):
            if isinstance(fact, str) and fact not in fact_names:
                raise ValueError(f"{part!r} names {fact!r}, but the facts are {', '.join(fact_names)}")


def _parse(comparison: str) -> tuple[str, str, str | float]:
    if not (match := _COMPARISON.fullmatch(comparison)):
        raise ValueError(f"{comparison!r} is no comparison; write one such as 'norm >= 256'")
    try:
        return match[1], match[2], float(match[3])
    except ValueError:
        return match[1], match[2], match[3]


def _holds(comparison: str, facts: Facts) -> bool:
    name, sign, other = _parse(comparison)
    bound = facts.get(other) if isinstance(other, str) else other
    return name in facts and bound is not None and bool(_OPERATORS[sign](facts[name], bound))
