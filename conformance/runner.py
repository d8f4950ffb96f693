"""Plans a run and judges it in workers. The command line, tox and pytest all come through here."""

import contextlib
import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from stepspec.conformance import baseline as baselines
from stepspec.conformance.catalog import area_of
from stepspec.conformance.errors import UsageError, unknown
from stepspec.conformance.loading import Description
from stepspec.conformance.process import Worker
from stepspec.conformance.profiles import PROFILES
from stepspec.conformance.results import Key, Result
from stepspec.conformance.selection import Selection
from stepspec.conformance.targets import Target
from stepspec.conformance.worker import Assignment

DEFAULT_SEED = 0
DEFAULT_TIMEOUT = 300.0
# Each worker imports a framework, which takes seconds and about a gigabyte.
_MOST_DEFAULT_JOBS = 4


@dataclass(frozen=True)
class Options:
    selection: Selection = field(default_factory=Selection)
    device: str = "cpu"
    profile: str = "default"
    seed: int = DEFAULT_SEED
    baseline: Path | None = None
    jobs: int | None = None
    timeout: float = DEFAULT_TIMEOUT

    def __post_init__(self) -> None:
        if self.profile not in PROFILES:
            raise unknown("profile", self.profile, PROFILES, f"the profiles are {', '.join(PROFILES)}")
        if (self.jobs is not None and self.jobs < 1) or not 0 < self.timeout < threading.TIMEOUT_MAX:
            raise UsageError("--jobs and --timeout must be above zero, and finite")


class Run:
    """A context manager: entering it loads the targets and fills `descriptions` and `plan`."""

    def __init__(self, targets: list[Target], options: Options):
        self.options = options
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._jobs = options.jobs or min(cores, _MOST_DEFAULT_JOBS)
        own = None if options.baseline is None else baselines.read(options.baseline)
        self._assignments = {
            target.name: Assignment(target, options.device, options.profile, options.seed, own or _shipped(target))
            for target in targets
        }
        self.descriptions: dict[str, Description] = {}
        self.plan: dict[str, list[Key]] = {}
        self._results: dict[tuple[str, Key], Result] = {}
        self._idle: dict[str, list[Worker]] = defaultdict(list)
        self._workers: list[Worker] = []
        self._started: set[str] = set()
        self._lock, self._closed = threading.RLock(), False

    def __enter__(self) -> Self:
        try:
            self._describe_targets()
            if not self.import_errors():
                self.options.selection.require_something_among(
                    [s for d in self.descriptions.values() for s in d.subjects]
                )
        except BaseException:
            self.close()
            raise
        brief = PROFILES[self.options.profile].brief
        for name, description in self.descriptions.items():
            self.plan[name] = [
                key for subject in description.subjects for key in self.options.selection.keys(subject, brief)
            ]
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for worker in self._workers:
                worker.close()

    def judge(self, target: str, key: Key) -> Result:
        """One result, for a caller that sets its own order."""
        if not self._idle[target]:
            self._idle[target].append(self._spawn(target))
        return self._judge(self._idle[target][0], key)

    def judge_all(self, on_result: Callable[[Result], None] = lambda result: None) -> None:
        # A subject's results in one dtype stay in one worker, which keeps what it has compiled.
        batches: dict[str, list[list[Key]]] = {}
        for name, keys in self.plan.items():
            grouped = defaultdict(list)
            for key in keys:
                grouped[key.subject, key.dtype].append(key)
            batches[name] = sorted(grouped.values(), key=lambda batch: (area_of(batch[0].rule).name, batch[0].dtype))
        # Lanes work from opposite ends, so that they seldom compile the same operations.
        ends = [-(lane % 2) for lane in range(self._jobs)]
        with ThreadPoolExecutor(self._jobs) as pool:
            try:
                for lane in as_completed([pool.submit(self._lane, batches, on_result, end) for end in ends]):
                    lane.result()
            finally:
                self.close()

    def results(self) -> list[Result]:
        """Those judged so far, in the order of the plan."""
        planned = ((name, key) for name, keys in self.plan.items() for key in keys)
        return self.import_errors() + [self._results[entry] for entry in planned if entry in self._results]

    def import_errors(self) -> list[Result]:
        return [
            Result(
                name,
                name,
                "*",
                "*",
                "MUST",
                "*",
                "*",
                "error",
                reason=f"importing it failed: {description.import_error}",
            )
            for name, description in self.descriptions.items()
            if description.import_error
        ]

    def _describe_targets(self) -> None:
        """No more workers are alive at once than there are jobs. The last to start stay for the run."""
        names = list(self._assignments)
        starts = deque(names * (self._jobs // len(names) or 1))
        alive = deque(self._spawn(starts.popleft()) for _ in range(min(self._jobs, len(starts))))
        while starts:
            with contextlib.closing(alive.popleft()) as worker:
                self.descriptions[worker.assignment.target.name] = worker.description()
            alive.append(self._spawn(starts.popleft()))
        for worker in alive:
            self._idle[worker.assignment.target.name].append(worker)
        self.descriptions |= {name: workers[0].description() for name, workers in self._idle.items()}

    def _lane(self, batches: dict[str, list[list[Key]]], on_result: Callable[[Result], None], end: int) -> None:
        while worker := self._claim(batches):
            pending = batches[worker.assignment.target.name]
            worker.description()
            while batch := self._next(pending, end):
                for key in batch:
                    result = self._judge(worker, key)
                    if self._closed:
                        return
                    on_result(result)
            with self._lock:
                worker.close()

    def _claim(self, batches: dict[str, list[list[Key]]]) -> Worker | None:
        """A worker that is waiting, or else a new one to share the longest backlog."""
        with self._lock:
            if self._closed or not batches:
                return None
            backlog = sorted(batches, key=lambda name: -len(batches[name]))
            for name in backlog:
                if batches[name] and self._idle[name]:
                    return self._start(name, self._idle[name].pop(0))
            for name in backlog:
                if not batches[name]:
                    for worker in self._idle.pop(name, []):
                        worker.close()
            # A target that nobody has started needs a worker. Joining one pays only if there is plenty left.
            unstarted = [name for name in backlog if batches[name] and name not in self._started]
            if not unstarted and len(batches[backlog[0]]) < 2:
                return None
            return self._start((unstarted or backlog)[0], None)

    def _start(self, name: str, worker: Worker | None) -> Worker:
        self._started.add(name)
        return worker or self._spawn(name)

    def _next(self, pending: list[list[Key]], end: int) -> list[Key] | None:
        with self._lock:
            return pending.pop(end) if pending else None

    def _spawn(self, name: str) -> Worker:
        self._workers.append(Worker(self._assignments[name], self.options.timeout))
        return self._workers[-1]

    def _judge(self, worker: Worker, key: Key) -> Result:
        result, baseline = worker.judge(key), worker.assignment.baseline
        result = replace(
            result,
            regression=result.verdict in ("unsupported", "fail") and not result.known and str(key) in baseline.passed,
            newer_than_baseline=baseline.rules is not None and key.rule not in baseline.rules,
        )
        # A worker that was killed on the way out has found nothing about its subject.
        if not self._closed:
            self._results[worker.assignment.target.name, key] = result
        return result


def _shipped(target: Target) -> baselines.Baseline:
    return baselines.shipped(target.name) if target.built_in else baselines.Baseline()
