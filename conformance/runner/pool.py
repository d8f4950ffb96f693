"""Distributes a run's work among workers, at most `jobs` at a time."""

import contextlib
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import TypeVar

from stepspec.conformance.areas.catalog import area_of
from stepspec.conformance.core.results import Key, Result
from stepspec.conformance.runner.messages import Description, WorkerConfig
from stepspec.conformance.runner.process import Limits, Worker

OnResult = Callable[[str, Key, Result], None]
Done = TypeVar("Done")


class Pool:
    def __init__(self, configs: Mapping[str, WorkerConfig], jobs: int, limits: Limits):
        self._configs, self._jobs, self._limits = configs, jobs, limits
        self._workers: list[Worker] = []
        self._idle: dict[str, list[Worker]] = defaultdict(list)
        self._pending: dict[str, list[list[Key]]] = {}
        self._started: set[str] = set()
        self._lock, self._closed = threading.Lock(), False

    def describe(self) -> dict[str, Description]:
        """Load every target and return their descriptions. The last workers to start are kept for the run."""
        names, descriptions = list(self._configs), {}
        starts = deque(names * (self._jobs // len(names) or 1))
        alive = deque(self._spawn(starts.popleft()) for _ in range(min(self._jobs, len(starts))))
        while starts:
            with contextlib.closing(alive.popleft()) as worker:
                descriptions[worker.config.target.name] = worker.description()
            alive.append(self._spawn(starts.popleft()))
        for worker in alive:
            self._idle[worker.config.target.name].append(worker)
        return descriptions | {name: workers[0].description() for name, workers in self._idle.items()}

    def judge(self, target: str, key: Key) -> Result:
        """Judge one result, for a caller that sets its own order. One worker stays alive for each target used."""
        if not self._idle[target]:
            self._idle[target].append(self._spawn(target))
        return self._idle[target][0].judge(key)

    def judge_all(self, plan: Mapping[str, list[Key]], on_result: OnResult) -> None:
        self._pending = {name: _batches(keys) for name, keys in plan.items()}
        # Threads take batches from opposite ends of the list, so that they seldom compile the same operations.
        ends = [-(index % 2) for index in range(self._jobs)]
        with ThreadPoolExecutor(self._jobs) as threads:
            try:
                for future in as_completed([threads.submit(self._run_batches, end, on_result) for end in ends]):
                    future.result()
            finally:
                self.close()

    def visit(self, task: Callable[[Worker], Done]) -> list[Done]:
        """Run `task` on a new worker for each target, and return the results in the targets' order."""

        def for_target(name: str) -> Done:
            with self._lock:
                if self._closed:
                    raise CancelledError
                worker = self._spawn(name)
            try:
                return task(worker)
            finally:
                with self._lock:
                    worker.close()

        with ThreadPoolExecutor(self._jobs) as threads:
            try:
                return list(threads.map(for_target, self._configs))
            finally:
                self.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for worker in self._workers:
                worker.close()

    def _run_batches(self, end: int, on_result: OnResult) -> None:
        while worker := self._next_worker():
            name = worker.config.target.name
            worker.description()
            while batch := self._next_batch(name, end):
                for key in batch:
                    result = worker.judge(key)
                    # Closing the pool killed the worker, so this result says nothing about the subject.
                    if self._closed:
                        return
                    on_result(name, key, result)
            with self._lock:
                worker.close()

    def _next_worker(self) -> Worker | None:
        """Pick an idle worker, else a new one for an unstarted target, else a new one to share a long backlog."""
        with self._lock:
            for name in (name for name, batches in self._pending.items() if not batches):
                for worker in self._idle.pop(name, []):
                    worker.close()
            backlog = sorted(self._pending, key=lambda name: -len(self._pending[name]))
            candidates = [name for name in backlog if self._idle[name]]
            candidates += [name for name in backlog if self._pending[name] and name not in self._started]
            candidates += [name for name in backlog if len(self._pending[name]) > 1]
            if self._closed or not candidates:
                return None
            name = candidates[0]
            self._started.add(name)
            return self._idle[name].pop(0) if self._idle[name] else self._spawn(name)

    def _next_batch(self, name: str, end: int) -> list[Key] | None:
        with self._lock:
            return self._pending[name].pop(end) if self._pending[name] else None

    def _spawn(self, name: str) -> Worker:
        self._workers.append(Worker(self._configs[name], self._limits))
        return self._workers[-1]


def _batches(keys: list[Key]) -> list[list[Key]]:
    """Group keys by subject and dtype, so that each group runs in one worker and reuses what it has compiled."""
    grouped = defaultdict(list)
    for key in keys:
        grouped[key.subject, key.dtype].append(key)
    return sorted(grouped.values(), key=lambda batch: (area_of(batch[0].rule).name, batch[0].dtype))
