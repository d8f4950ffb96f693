"""The runner's handle on one worker. A worker that dies or hangs costs one result, and is replaced."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from dataclasses import replace
from typing import IO, Any

from stepspec.conformance.baseline import first_match
from stepspec.conformance.catalog import area_of
from stepspec.conformance.codec import decode, encode
from stepspec.conformance.errors import UsageError
from stepspec.conformance.judge import bare_result
from stepspec.conformance.loading import Description
from stepspec.conformance.results import Failure, Key, Result
from stepspec.conformance.targets import worker_environment
from stepspec.conformance.worker import Assignment

_IMPORT_SECONDS = 600.0


class _Lost(Exception):
    def __init__(self, symptom: str, detail: str):
        self.symptom, self.detail = symptom, detail


class Worker:
    """Starts at once, and imports its target in the background. `timeout` is the longest that one case may take."""

    def __init__(self, assignment: Assignment, timeout: float):
        self.assignment, self.timeout = assignment, timeout
        self._closed = False
        self._start()

    def description(self) -> Description:
        if self._description is None:
            try:
                kind, payload = self._receive(_IMPORT_SECONDS)
            except _Lost as lost:
                kind, payload = "description", encode(Description((), {}, lost.detail))
            if kind == "usage":
                raise UsageError(payload)
            self._description: Description | None = decode(Description, payload)
        return self._description

    def judge(self, key: Key) -> Result:
        if import_error := self.description().import_error:
            return bare_result(self.assignment.target.name, key, "error", reason=import_error)
        cases: list[Any] = []
        try:
            self._send(key)
            while (message := self._receive(self.timeout))[0] == "case":
                cases.append(message[1])
            return decode(Result, message[1])
        except _Lost as lost:
            result = self._lost_result(key, lost, cases)
            if not self._closed:
                self._stop()
                self._start()
            return result

    def close(self) -> None:
        self._closed = True
        self._stop()

    def _start(self) -> None:
        self._description = None
        # A folder of its own, since a killed worker cannot tidy up.
        self._scratch = tempfile.TemporaryDirectory(prefix="stepspec-", ignore_cleanup_errors=True)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            # -P keeps the working directory from shadowing the library under test.
            [sys.executable, "-P", "-m", "stepspec.conformance.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=worker_environment(self.assignment.device) | {"TMPDIR": self._scratch.name},
            start_new_session=True,
        )
        self._messages: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        threading.Thread(target=_pump, args=(self._process.stdout, self._messages), daemon=True).start()
        self._send(self.assignment)

    def _stop(self) -> None:
        if self._log.closed:
            return
        if sys.platform == "win32":
            self._process.kill()
        else:
            # The whole group, since an adapter may have started ranks.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        with contextlib.suppress(OSError):
            assert self._process.stdin is not None
            self._process.stdin.close()
        self._log.close()
        self._scratch.cleanup()

    def _send(self, payload: object) -> None:
        assert self._process.stdin is not None
        # If the worker is gone, the next read says so.
        with contextlib.suppress(OSError, ValueError):
            self._process.stdin.write(json.dumps(encode(payload)).encode() + b"\n")
            self._process.stdin.flush()

    def _receive(self, timeout: float) -> tuple[str, Any]:
        try:
            line = self._messages.get(timeout=timeout)
        except queue.Empty:
            raise _Lost("hang", f"no answer within {timeout:g} s") from None
        if line is None:
            status = self._process.wait()
            ending = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
            raise _Lost("crash", f"the process {ending}{self._last_words()}")
        kind, payload = json.loads(line)
        return kind, payload

    def _last_words(self) -> str:
        with contextlib.suppress(ValueError):
            self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 2000))
            if lines := self._log.read().decode(errors="replace").strip().splitlines():
                return f" after printing: {lines[-1][:200]}"
        return ""

    def _lost_result(self, key: Key, lost: _Lost, cases: list[Any]) -> Result:
        target, area, description = self.assignment.target.name, area_of(key.rule), self.description()
        if not cases:
            return bare_result(target, key, "error", reason=f"before any case had started, {lost.detail}")
        text = tuple(area.describe(decode(area.case_type, cases[-1])))
        failure = Failure(lost.symptom, "the call", lost.detail, "a result", cases[-1], text)
        versions = {name: package.version for name, package in description.packages.items()}
        if known := first_match(self.assignment.baseline.on_file(key, versions), lost.symptom, {}):
            failure = replace(failure, known=known.explanation)
        shimmed = any(subject.shims for subject in description.subjects if subject.name == key.subject)
        return bare_result(
            target, key, "fail", known=bool(failure.known), cases=len(cases), failures=(failure,), shimmed=shimmed
        )


def _pump(pipe: IO[bytes], messages: "queue.SimpleQueue[bytes | None]") -> None:
    with pipe:
        for line in pipe:
            if line.endswith(b"\n"):
                messages.put(line)
    messages.put(None)
