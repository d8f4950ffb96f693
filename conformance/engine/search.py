"""Runs Hypothesis repeatably, with a budget counted in calls. All generated cases go through here."""

from collections.abc import Callable
from typing import TypeVar

import hypothesis
from hypothesis.strategies import SearchStrategy

from stepspec.conformance.engine.hypothesis_constants import without_local_constants

Case = TypeVar("Case")

# Draws that repeat a case or leave the rule's domain are not counted, so more draws than cases are allowed.
_DRAWS_PER_CASE = 4


class _Counterexample(Exception):
    pass


class _Stop(BaseException):
    """Stops Hypothesis at once. It is a `BaseException`, since Hypothesis would replay and shrink an `Exception`."""


def search(
    strategy: SearchStrategy[Case | None], fails: Callable[[Case], bool], seed: int, cases: int, shrink_calls: int
) -> None:
    """Call `fails` on up to `cases` distinct cases. Once it is true, call it on up to `shrink_calls` smaller ones."""
    verdicts: dict[str, bool] = {}
    calls_left = cases

    @hypothesis.seed(seed)
    @hypothesis.settings(
        # An explicit parent, since Hypothesis picks other defaults in CI.
        hypothesis.settings.get_profile("default"),
        max_examples=_DRAWS_PER_CASE * cases + 1,
        database=None,
        deadline=None,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(strategy)
    def explore(case: Case | None) -> None:
        nonlocal calls_left
        if case is None:
            return
        if (key := repr(case)) not in verdicts:
            if calls_left == 0:
                raise _Stop
            shrinking = any(verdicts.values())
            try:
                verdicts[key] = fails(case)
            except Exception as error:
                raise _Stop from error
            calls_left = shrink_calls if verdicts[key] and not shrinking else calls_left - 1
        if verdicts[key]:
            raise _Counterexample

    with without_local_constants():
        try:
            explore()
        except _Counterexample:
            pass
        except _Stop as stop:
            if stop.__cause__ is not None:
                raise stop.__cause__ from stop.__cause__.__cause__
