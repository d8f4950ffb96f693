"""The checks as pytest tests, one for each result."""

import atexit
import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import pytest

from stepspec.adapters import Subject
from stepspec.conformance.core.profiles import PROFILES
from stepspec.conformance.core.results import Key, Result, headline
from stepspec.conformance.known_failures import baseline as baselines
from stepspec.conformance.runner.failure_text import failure_fields, replay_command
from stepspec.conformance.runner.messages import WorkerConfig
from stepspec.conformance.runner.run import DEFAULT_SEED, Options, Run
from stepspec.conformance.runner.targets import Target, resolve
from stepspec.conformance.runner.worker.loading import describe, import_plugins, require_device, subjects_among
from stepspec.conformance.runner.worker.serve import judge_key
from stepspec.conformance.util.errors import UsageError

Test = TypeVar("Test", bound=Callable[..., Any])


@dataclass(frozen=True)
class Check:
    """The check for one result. Calling it passes, fails, skips or xfails the current test."""

    key: Key | None
    judge: Callable[[], Result]
    options: Options
    strict: bool

    def __call__(self) -> None:
        __tracebackhide__ = True
        try:
            result = self.judge()
        except UsageError as error:
            raise pytest.fail.Exception(f"stepspec: {error}", pytrace=False) from None
        _report_to_pytest(result, self.options, self.strict)


def parametrize_with_checks(
    subjects: Subject | str | Sequence[Subject] | Sequence[str],
    *,
    baseline: str | Path | None = None,
    profile: str = "default",
    seed: int = DEFAULT_SEED,
    device: str = "cpu",
    strict: bool = False,
    imports: Sequence[str] = (),
) -> Callable[[Test], Test]:
    """Gives a test the argument `check`, once for each result: `def test_mine(check): check()`.

    Subjects run in the test's own process. Targets, named as for `stepspec run`, run in workers, where a crash costs
    one test. A relative `baseline` is looked for beside the test's file.
    """
    given: list[Any] = [subjects] if isinstance(subjects, Subject | str) else list(subjects)

    def decorate(test: Test) -> Test:
        test_file = Path(inspect.getfile(test))
        try:
            path = None if baseline is None else test_file.parent / baseline
            options = Options(device=device, profile=profile, seed=seed, baseline=path, jobs=1, imports=tuple(imports))
            in_workers = bool(given) and all(isinstance(item, str) for item in given)
            checks = (
                _in_workers(given, options, strict) if in_workers else _in_process(given, test_file, options, strict)
            )
        except UsageError as error:
            raise pytest.Collector.CollectError(f"stepspec: {error}") from None
        parametrized: Test = pytest.mark.parametrize("check", checks.values(), ids=checks)(test)
        return parametrized

    return decorate


def conformance_test(targets: list[str], options: Options, strict: bool = False) -> Callable[..., Any]:
    """A parametrised test that fails exactly where `stepspec run` would exit with a status other than 0.

    Other failures are xfails, and `unsupported` is a skip. With no targets, it covers all that are installed.
    """
    try:
        checks = _in_workers(targets, options, strict)
    except UsageError as error:
        raise pytest.Collector.CollectError(f"stepspec: {error}") from None

    def test_conformance(check: Check) -> None:
        check()

    test: Callable[..., Any] = pytest.mark.parametrize("check", checks.values(), ids=checks)(test_conformance)
    return test


def _in_workers(targets: list[str], options: Options, strict: bool) -> dict[str, Check]:
    run = Run(resolve(targets), options).__enter__()
    atexit.register(run.close)
    checks = {each.target: Check(None, partial(replace, each), options, strict) for each in run.import_errors()}
    for name, keys in run.plan.items():
        for key in keys:
            # Two targets may use one name for a subject.
            label = f"{name}-{_label(key)}" if _label(key) in checks else _label(key)
            checks[label] = Check(key, partial(run.judge, name, key), options, strict)
    return checks


def _in_process(given: list[Any], test_file: Path, options: Options, strict: bool) -> dict[str, Check]:
    target = Target(str(test_file), str(test_file))
    subjects = {subject.name: subject for subject in subjects_among(given, target)}
    description = describe(target, list(subjects.values()), options.device)

    # Read when the first test runs, so that `stepspec baseline` can load this file to write it.
    @cache
    def config() -> WorkerConfig:
        import_plugins(options.imports)
        require_device(target, list(subjects.values()), options.device)
        known = baselines.Baseline() if options.baseline is None else baselines.read(options.baseline)
        return WorkerConfig(target, options.device, options.profile, options.seed, known, options.imports)

    def judge(key: Key) -> Result:
        # Under `-W error` an overflow warning would raise, and give a different verdict from a worker's.
        with warnings.catch_warnings(action="ignore"):
            return config().baseline.mark_changes(key, judge_key(config(), description, subjects[key.subject], key))

    quick = PROFILES[options.profile].quick
    keys = [key for subject in description.subjects for key in options.selection.keys(subject, quick)]
    return {_label(key): Check(key, partial(judge, key), options, strict) for key in keys}


def _label(key: Key) -> str:
    return "-".join(str(key).split())


def _report_to_pytest(result: Result, options: Options, strict: bool) -> None:
    now_passing = f"{headline(result)}: no longer shows {', '.join(result.now_passing)}"
    if result.exit_status(strict):
        pytest.fail(
            _failure_text(result, options) if result.is_new_failure else result.reason or now_passing, pytrace=False
        )
    if result.now_passing:
        # Warn about a fixed bug, without failing a run that has `-W error`.
        with warnings.catch_warnings(action="always"):
            warnings.warn(now_passing, stacklevel=1)
    if result.verdict == "unsupported":
        pytest.skip(result.reason or "")
    if result.verdict == "fail":
        known = result.failures[0].known
        pytest.xfail(known.reason if known else f"new, and not counted:\n{_failure_text(result, options)}")


def _failure_text(result: Result, options: Options) -> str:
    replay = replay_command(result, options.device, options.profile, options.seed, options.imports)
    fields = failure_fields(result, result.failures[0], replay)
    return "\n".join(
        [headline(result), *(f"  {name:<10} " + text.replace("\n", "\n" + " " * 13) for name, text in fields)]
    )
