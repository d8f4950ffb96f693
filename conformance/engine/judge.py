"""Judges one result: runs stored inputs, edge cases, a search and large cases, and tells known failures from new."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from stepspec.adapters import RankLost, Unsupported
from stepspec.conformance.areas.catalog import RULES, area_of, statement_of
from stepspec.conformance.core.large_cases import size_limits
from stepspec.conformance.core.mismatch import Mismatch
from stepspec.conformance.core.results import Failure, Key, Plot, Result, Verdict
from stepspec.conformance.core.setting import MissingFeature, Setting
from stepspec.conformance.engine.drop_ins import drop_in_for
from stepspec.conformance.engine.fallback import fallbacks_noted
from stepspec.conformance.engine.repro.script import repro_script
from stepspec.conformance.engine.search import search
from stepspec.conformance.known_failures.baseline import KnownFailure, Occurrence, first_match
from stepspec.conformance.util.errors import AdapterError, one_line
from stepspec.conformance.util.serialization import encode


def make_result(target: str, key: Key, verdict: Verdict, **details: Any) -> Result:
    statement = statement_of(key.rule)
    return Result(
        target, key.subject, statement.area, key.rule, statement.level, key.dtype, key.mode, verdict, **details
    )


def crash_failure(
    key: Key, symptom: str, detail: str, case: Any, known_entries: list[tuple[KnownFailure, Occurrence]]
) -> Failure:
    """Build the failure for a case on which a process died or hung."""
    known, text = first_match(known_entries, symptom, {}), tuple(area_of(key.rule).describe(case))
    explanation = known.explanation if known else None
    return Failure(symptom, "the call", detail, "a result", encode(case, defaults=False), text, known=explanation)


@dataclass
class _Found:
    case: Any
    mismatch: Mismatch
    edge: str | None
    known: KnownFailure | None
    plot: Plot | None = None


@dataclass
class Judge:
    """Runs the cases of one rule on one subject, dtype and mode.

    `announce` is called with each case before it runs, so that a crash can be traced to its input. The search runs once
    for each of `seeds` seeds, starting at `seed`, and so tries every case that separate runs with those seeds would.
    """

    target: str
    key: Key
    setting: Setting[Any]
    known_entries: list[tuple[KnownFailure, Occurrence]] = field(default_factory=list)
    seed: int = 0
    announce: Callable[[Any], None] = lambda case: None
    seeds: int = 1

    def __post_init__(self) -> None:
        self._rule, self._area = RULES[self.key.rule], area_of(self.key.rule)
        self._tried: set[str] = set()
        self._unsupported_reason: str | None = None
        self._untried_edges: tuple[str, ...] = ()
        self._known: dict[str, _Found] = {}
        self._new: dict[str, _Found] = {}
        self._fallbacks: list[str] = []
        self._current: Any = None
        self._current_seed: int | None = None
        # For each outcome, the seed that first produced it, or None if a case that needs no seed also did.
        self._deciding_seeds: dict[str, int | None] = {}

    def result(self) -> Result:
        subject, device = self.setting.subject, self.setting.device
        try:
            if reason := self._rule.lacks(subject) or subject.framework.lacks(device, self.key.dtype, self.key.mode):
                raise MissingFeature(reason)
            with subject.framework.session(device, self.setting.dtype), fallbacks_noted(device, self._fallbacks):
                self._run_cases()
                for found in (*self._new.values(), *self._known.values()):
                    found.plot = self._plot(found)
            self._require_device()
        except MissingFeature as missing:
            return self._result("unsupported", reason=str(missing))
        except RankLost as lost:
            symptom, detail = lost.args
            failure = crash_failure(self.key, symptom, detail, self._current, self.known_entries)
            return replace(
                self._result("fail"), known=bool(failure.known), cases=len(self._tried) + 1, failures=(failure,)
            )
        except Exception as error:
            return self._result("error", reason=str(error) if isinstance(error, AdapterError) else one_line(error))
        if not self._tried:
            return self._result(
                "unsupported", reason=self._unsupported_reason or "no case of this rule lies in the subject's domain"
            )
        failures = tuple(map(self._failure, [*self._new.values(), *self._known.values()]))
        absent = {
            known.id: None
            for known, _ in self.known_entries
            if known.id not in self._known and not known.hardware_dependent
        }
        return replace(
            self._result(
                "fail" if failures else "pass",
                self._unsupported_reason and f"some cases are unsupported: {self._unsupported_reason}",
            ),
            known=bool(failures) and not self._new,
            failures=failures,
            now_passing=() if self._new else tuple(absent),
            deciding_seed=self._deciding_seeds["new" if self._new else "known" if self._known else "pass"],
        )

    def _run_cases(self) -> None:
        self._run_each(self._fixed_cases())
        profile = self.setting.profile
        cases = int(profile.generated_cases * self._rule.effort * self.setting.mode.effort)
        for seed in range(self.seed, self.seed + self.seeds):
            if cases and not self._new:
                self._current_seed = seed
                strategy = self._rule.strategy(self.setting).map(self._admit)
                search(strategy, self._has_new_failure, self.key.seed(seed), cases, profile.shrink_calls)
        self._current_seed = None
        if (limits := size_limits(self.setting)) and not self._new:
            large = self._rule.large_cases(self.setting, limits)
            self._run_each((name, case) for name, raw in large.items() if (case := self._admit(raw)))

    def _run_each(self, cases: Iterable[tuple[str | None, Any]]) -> None:
        for edge, case in cases:
            if repr(case) not in self._tried:
                for symptom, found in self._run(case, edge).items():
                    self._new.setdefault(symptom, found)

    def _fixed_cases(self) -> Iterator[tuple[str | None, Any]]:
        """Yield the known failures' stored inputs and then the edge cases, each with its edge-case name or None."""
        named = self._rule.edges(self.setting)
        edges = {name: case for name, raw in named.items() if (case := self._admit(raw))}
        names = {repr(case): name for name, case in reversed(edges.items())}
        # An edge case also counts as untried if fitting it to the domain made it equal to an earlier one.
        self._untried_edges = tuple(name for name in named if name not in names.values())
        for _, occurrence in self.known_entries:
            if case := self._admit(occurrence.case()):
                yield names.get(repr(case)), case
        yield from list(edges.items())[: 1 if self.setting.profile.quick and self.setting.mode.slow else None]

    def _admit(self, case: Any) -> Any:
        return self._area.admit(self._rule, self.setting, case)

    def _has_new_failure(self, case: Any) -> bool:
        new = {} if repr(case) in self._tried else self._run(case, None)
        # Hypothesis goes from larger cases to smaller ones, so the last to fail is the one to show.
        self._new = new or self._new
        return bool(new)

    def _run(self, case: Any, edge: str | None) -> dict[str, _Found]:
        """Check one case, note the known failures in it, and return the new ones by symptom."""
        self.announce(case)
        self._current = case
        new: dict[str, _Found] = {}
        try:
            mismatches = list(self._rule.check(self.setting, case))
        except MissingFeature:
            raise
        except Unsupported as unsupported:
            self._unsupported_reason = self._unsupported_reason or str(unsupported) or "no reason given"
            return new
        for mismatch in mismatches:
            if known := first_match(self.known_entries, mismatch.symptom, mismatch.facts):
                self._known.setdefault(known.id, _Found(case, mismatch, edge, known))
            else:
                new.setdefault(mismatch.symptom, _Found(case, mismatch, edge, None))
        outcome = "new" if new else "known" if mismatches else "pass"
        if self._current_seed is None or outcome not in self._deciding_seeds:
            self._deciding_seeds[outcome] = self._current_seed
        self._tried.add(repr(case))
        return new

    def _require_device(self) -> None:
        wanted = self.setting.subject.framework.find_device(self.setting.device)
        if elsewhere := self.setting.devices - {wanted}:
            raise AdapterError(f"results came from {', '.join(sorted(elsewhere))}, not from {wanted}")

    def _failure(self, found: _Found) -> Failure:
        mismatch = found.mismatch
        return Failure(
            mismatch.symptom,
            mismatch.what,
            mismatch.observed,
            mismatch.acceptable,
            encode(found.case, defaults=False),
            tuple(self._area.describe(found.case)),
            {name: float(value) for name, value in mismatch.facts.items()},
            found.edge,
            found.known.explanation if found.known else None,
            repro_script(self.key, self.setting, found.case, mismatch),
            found.plot,
            drop_in_for(self.setting.subject, self.key.rule),
        )

    def _plot(self, found: _Found) -> Plot | None:
        if self._area.plot is None:
            return None
        self.announce(found.case)
        # The plot runs steps that the check did not. If the adapter cannot run them, the failure stands without a plot.
        try:
            return self._area.plot(self.setting, found.case, self.key.rule, found.mismatch.facts)
        except (AdapterError, Unsupported):
            return None

    def _result(self, verdict: Verdict, reason: str | None = None) -> Result:
        return make_result(
            self.target,
            self.key,
            verdict,
            cases=len(self._tried),
            reason=reason,
            device=", ".join(sorted(self.setting.devices)) or None,
            shimmed=bool(self.setting.subject.shims_on(self.setting.device)),
            fallback=next(iter(self._fallbacks), None),
            untried_edges=self._untried_edges,
        )
