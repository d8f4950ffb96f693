"""The process in which a target's subjects run. It reads and writes one JSON message a line."""

import gc
import json
import os
from dataclasses import dataclass
from typing import Any, TextIO

from stepspec.adapters import Subject
from stepspec.conformance.baseline import Baseline
from stepspec.conformance.codec import decode, encode
from stepspec.conformance.errors import UsageError, one_line
from stepspec.conformance.judge import Judge, bare_result
from stepspec.conformance.loading import Description, absent_api, describe, load_subjects, require_device
from stepspec.conformance.profiles import PROFILES
from stepspec.conformance.results import Key, Result
from stepspec.conformance.setting import Setting
from stepspec.conformance.targets import Target


@dataclass(frozen=True)
class Assignment:
    """The first message to a worker. Every later one is a `Key`."""

    target: Target
    device: str
    profile: str
    seed: int
    baseline: Baseline


def main() -> None:
    # The protocol keeps the real pipes to itself, so that a subject may read and print what it likes.
    requests, replies = os.fdopen(os.dup(0), encoding="utf-8"), os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    assignment = decode(Assignment, json.loads(requests.readline()))
    try:
        subjects = load_subjects(assignment.target)
        require_device(assignment.target, subjects, assignment.device)
    except UsageError as error:
        return _send(replies, "usage", str(error))
    except Exception as error:
        return _send(replies, "description", Description((), {}, one_line(error)))
    description = describe(assignment.target, subjects)
    _send(replies, "description", description)
    # A framework's import leaves millions of objects, which every later collection would walk.
    gc.freeze()
    by_name = {subject.name: subject for subject in subjects}
    for line in requests:
        key = decode(Key, json.loads(line))
        _send(replies, "result", _judge(assignment, description, by_name[key.subject], key, replies))
    return None


def _judge(assignment: Assignment, description: Description, subject: Subject, key: Key, replies: TextIO) -> Result:
    if reason := absent_api(subject):
        return bare_result(assignment.target.name, key, "unsupported", reason=reason)
    mode = next(mode for mode in subject.modes if mode.name == key.mode)
    setting = Setting(subject, key.dtype, mode, PROFILES[assignment.profile], assignment.device)
    on_file = assignment.baseline.on_file(
        key, {name: package.version for name, package in description.packages.items()}
    )
    return Judge(
        assignment.target.name,
        key,
        setting,
        on_file,
        assignment.seed,
        lambda case: _send(replies, "case", case, defaults=False),
    ).result()


def _send(replies: TextIO, kind: str, payload: Any, defaults: bool = True) -> None:
    replies.write(json.dumps([kind, encode(payload, defaults=defaults)], allow_nan=False) + "\n")
    replies.flush()


if __name__ == "__main__":
    main()
