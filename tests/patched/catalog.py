"""Reads the faults from `faults/`, which has one file for each target."""

import tomllib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Fault:
    """With `old` replaced by `new` in the source of `function`, `subject` must give a new failure of `rule`.

    `dtype` defaults to float32 if the subject supports it, and `mode` to the subject's first mode. `backend` limits the
    fault to one Keras backend. With `on_ranks`, the fault is planted in the ranks' processes too.
    """

    target: str
    id: str
    function: str
    old: str
    new: str
    subject: str
    rule: str
    dtype: str | None = None
    mode: str | None = None
    backend: str | None = None
    on_ranks: bool = False


FAULTS = [
    Fault(path.stem, **entry)
    for path in sorted(Path(__file__).with_name("faults").glob("*.toml"))
    for entry in tomllib.loads(path.read_text())["fault"]
]
