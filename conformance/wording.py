"""How a failure is put to a person, wherever it is shown."""

import re
import shlex
from collections.abc import Sequence

from stepspec.conformance.catalog import statement_of
from stepspec.conformance.results import Failure, Result
from stepspec.conformance.runner import DEFAULT_SEED
from stepspec.conformance.text import number


def headline(result: Result) -> str:
    return f"{result.rule} ({result.level}): {result.subject}, {result.dtype}, {result.mode}"


def observed_text(failure: Failure) -> str:
    return failure.observed if isinstance(failure.observed, str) else number(failure.observed)


def acceptable_text(failure: Failure) -> str:
    if isinstance(failure.acceptable, str):
        return failure.acceptable
    low, high = map(number, failure.acceptable)
    return low if low == high else f"{low} to {high}"


def web_link(link: str | None) -> str | None:
    """The link, if it is one that a page may safely lead to."""
    return link if link and re.fullmatch(r"https?://[\w./#?=&%+~:-]+", link, re.A) else None


def failure_fields(result: Result, failure: Failure, replay: str) -> list[tuple[str, str]]:
    """Labelled lines: the rule, the input, what came out, what was acceptable, the harm, and how to see it again."""
    statement = statement_of(result.rule)
    fields = [
        ("rule", statement.sentence),
        ("input", "\n".join(failure.input_text) + (f"\n(the edge case {failure.edge!r})" if failure.edge else "")),
        ("observed", f"{failure.what}: {observed_text(failure)}"),
        ("acceptable", acceptable_text(failure)),
        ("harm", statement.harm[0].upper() + statement.harm[1:]),
    ]
    if failure.known:
        fields.append((failure.known.kind, " ".join(filter(None, [failure.known.reason, failure.known.link]))))
    if failure.drop_in:
        fields.append(("drop-in", f"{failure.drop_in} passes this rule."))
    return [*fields, ("replay", replay)]


def replay_command(result: Result, device: str, profile: str, seed: int, imports: Sequence[str] = ()) -> str:
    words = ["stepspec", "run", result.target, "--subject", result.subject, "--rule", result.rule]
    words += ["--dtype", result.dtype, "--mode", result.mode]
    for flag, value, default in [
        ("--device", device, "cpu"),
        ("--profile", profile, "default"),
        ("--seed", seed if result.deciding_seed is None else result.deciding_seed, DEFAULT_SEED),
    ]:
        words += [] if value == default else [flag, str(value)]
    words += [word for name in imports for word in ("--import", name)]
    backend = f"KERAS_BACKEND={result.mode.partition('-')[0]} " if result.target == "keras" else ""
    return backend + shlex.join(words)
