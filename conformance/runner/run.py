"""Plans a run and gathers its results. The command line, tox and pytest all come through here."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from stepspec.adapters.frameworks import kind_of
from stepspec.conformance.core.profiles import PROFILES
from stepspec.conformance.core.results import Key, Result
from stepspec.conformance.known_failures import baseline as baselines
from stepspec.conformance.runner.memory import default_limit
from stepspec.conformance.runner.messages import Description, SubjectInfo, WorkerConfig
from stepspec.conformance.runner.pool import Done, Pool
from stepspec.conformance.runner.process import Limits, Worker
from stepspec.conformance.runner.selection import Selection
from stepspec.conformance.runner.targets import Target
from stepspec.conformance.util.errors import UsageError, choose, near_miss

DEFAULT_SEED = 0
DEFAULT_TIMEOUT = 300.0
# Each worker imports a framework, which takes seconds and about a gigabyte.
_MAX_DEFAULT_JOBS = 4


@dataclass(frozen=True)
class Options:
    selection: Selection = field(default_factory=Selection)
    device: str = "cpu"
    profile: str = "default"
    seed: int = DEFAULT_SEED
    baseline: Path | None = None
    jobs: int | None = None
    timeout: float = DEFAULT_TIMEOUT
    max_memory: float | None = None
    imports: tuple[str, ...] = ()
    seeds: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "profile", choose("profile", self.profile, PROFILES))
        object.__setattr__(self, "device", self.device.lower())
        if self.seeds < 1:
            raise UsageError(f"--seeds is how many seeds to search with, so it must be at least 1, not {self.seeds}")
        if self.max_memory is not None and not self.max_memory > 0:
            raise UsageError("--max-memory must be above zero")
        if (self.jobs is not None and self.jobs < 1) or not 0 < self.timeout < threading.TIMEOUT_MAX:
            raise UsageError("--jobs and --timeout must be above zero, and finite")


class Run:
    """A context manager: entering it loads the targets and fills `descriptions` and `plan`."""

    def __init__(self, targets: list[Target], options: Options):
        self.options = options
        self._user_baseline = user_baseline = None if options.baseline is None else baselines.read(options.baseline)
        self._configs = {
            target.name: WorkerConfig(
                target,
                options.device,
                options.profile,
                options.seed,
                user_baseline or _shipped(target),
                options.imports,
                options.seeds,
            )
            for target in targets
        }
        # One process at a time can hold a TPU.
        jobs = options.jobs or (1 if kind_of(options.device) == "tpu" else _default_jobs())
        self._pool = Pool(self._configs, jobs, Limits(options.timeout, options.max_memory or default_limit(jobs)))
        self.descriptions: dict[str, Description] = {}
        self.plan: dict[str, list[Key]] = {}
        self._results: dict[tuple[str, Key], Result] = {}

    def __enter__(self) -> Self:
        selection, quick = self.options.selection, PROFILES[self.options.profile].quick
        try:
            self.descriptions = self._pool.describe()
            self.require_a_selection()
        except BaseException:
            self.close()
            raise
        for name, description in self.descriptions.items():
            self.plan[name] = [key for subject in description.subjects for key in selection.keys(subject, quick)]
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.close()

    def judge(self, target: str, key: Key) -> Result:
        """Judge one result, for a caller that sets its own order."""
        return self._record(target, key, self._pool.judge(target, key))

    def judge_all(self, on_result: Callable[[Result], None] = lambda result: None) -> None:
        self._pool.judge_all(self.plan, lambda target, key, result: on_result(self._record(target, key, result)))

    def each_subject(self, task: Callable[[Worker, SubjectInfo], Done]) -> list[Done]:
        """Run `task` on each selected subject with its worker. `doctor` and `compare` use this instead of `with`."""
        selection = self.options.selection

        def for_target(worker: Worker) -> tuple[Description, list[Done]]:
            description = worker.description()
            return description, [task(worker, subject) for subject in description.subjects if selection.keys(subject)]

        visited = self._pool.visit(for_target)
        self.descriptions = {name: each for name, (each, _) in zip(self._configs, visited, strict=True)}
        return [done for _, each in visited for done in each]

    def require_a_selection(self) -> None:
        if not self.import_errors():
            subjects = [subject for each in self.descriptions.values() for subject in each.subjects]
            self.options.selection.require_something_among(subjects)

    def results(self) -> list[Result]:
        """The results judged so far, in the order of the plan."""
        planned = ((name, key) for name, keys in self.plan.items() for key in keys)
        return self.import_errors() + [self._results[entry] for entry in planned if entry in self._results]

    def baseline_near_misses(self) -> list[str]:
        """Return a hint for each subject name in the user's baseline that looks like a typo for a loaded subject."""
        loaded = {s.name.lower(): s.name for each in self.descriptions.values() for s in each.subjects}
        occurrences = (
            [occurrence for failure in self._user_baseline.failure for occurrence in failure.seen]
            if self._user_baseline
            else []
        )
        named = {subject.lower(): subject for occurrence in occurrences for subject in occurrence.subjects}
        unnamed = [name for lowercased, name in loaded.items() if lowercased not in named]
        hints = {name: near_miss(name, unnamed, 0.85) for lowercased, name in named.items() if lowercased not in loaded}
        return [f"the baseline's subject {name!r} is not in this run; {hint}" for name, hint in hints.items() if hint]

    def import_errors(self) -> list[Result]:
        errors = {name: each.import_error for name, each in self.descriptions.items() if each.import_error}
        return [
            Result(name, name, "*", "*", "MUST", "*", "*", "error", reason=f"importing it failed: {error}")
            for name, error in errors.items()
        ]

    def _record(self, target: str, key: Key, result: Result) -> Result:
        self._results[target, key] = self._configs[target].baseline.mark_changes(key, result)
        return self._results[target, key]


def _default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MAX_DEFAULT_JOBS)


def _shipped(target: Target) -> baselines.Baseline:
    return baselines.shipped(target.name) if target.built_in else baselines.Baseline()
