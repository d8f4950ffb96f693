"""The checks as pytest tests, one for each result."""

import atexit
import warnings
from collections.abc import Callable
from typing import Any

import pytest

from stepspec.conformance.errors import UsageError
from stepspec.conformance.results import Key, Result
from stepspec.conformance.runner import Options, Run
from stepspec.conformance.targets import resolve
from stepspec.conformance.wording import failure_fields, headline, replay_command


def conformance_test(targets: list[str], options: Options, strict: bool = False) -> Callable[..., Any]:
    """A parametrised test that fails exactly where `stepspec run` would exit with a status other than 0.

    Other failures are xfails, and `unsupported` is a skip. With no targets, it covers all that are installed.
    """
    try:
        run = Run(resolve(targets), options).__enter__()
    except UsageError as error:
        raise pytest.Collector.CollectError(f"stepspec: {error}") from None
    atexit.register(run.close)
    parameters = [
        pytest.param(name, key, id="-".join(str(key).split())) for name, keys in run.plan.items() for key in keys
    ]
    broken = {result.target: result for result in run.import_errors()}
    parameters += [pytest.param(name, None, id=name) for name in broken]

    def test_conformance(target: str, key: Key | None) -> None:
        _conclude(broken[target] if key is None else run.judge(target, key), options, strict)

    test: Callable[..., Any] = pytest.mark.parametrize(("target", "key"), parameters)(test_conformance)
    return test


def _conclude(result: Result, options: Options, strict: bool) -> None:
    now_passing = f"{headline(result)}: no longer shows {', '.join(result.now_passing)}"
    if result.exit_status(strict):
        pytest.fail(_account(result, options) if result.is_new_failure else result.reason or now_passing, pytrace=False)
    if result.now_passing:
        warnings.warn(now_passing, stacklevel=1)
    if result.verdict == "unsupported":
        pytest.skip(result.reason or "")
    if result.verdict == "fail":
        known = result.failures[0].known
        pytest.xfail(known.reason if known else f"new, and not counted:\n{_account(result, options)}")


def _account(result: Result, options: Options) -> str:
    replay = replay_command(result, options.device, options.profile, options.seed)
    fields = failure_fields(result, result.failures[0], replay)
    return "\n".join(
        [headline(result), *(f"  {name:<10} " + text.replace("\n", "\n" + " " * 13) for name, text in fields)]
    )
