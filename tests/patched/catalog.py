"""The faults, read from a file for each target in `faults/`."""

import tomllib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Fault:
    """With `old` replaced by `new` in the source of `function`, `subject` must break `rule` in a new way.

    `dtype` is float32 where the subject has it, and `mode` is the subject's first. `backend` keeps a fault to one of
    Keras's. One that is `on_ranks` is planted in the ranks' processes too.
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
