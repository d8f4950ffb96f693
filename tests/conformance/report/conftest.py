"""Reports of real runs on the miniatures, and one whose every text is markup."""

import json

import pytest

from support import HOSTILE, TESTS, stepspec

ADAPTER = """
from dataclasses import replace
from edits import planted
from stepspec.adapters import ClippingSubject

SUBJECTS = [
    replace(planted("threshold over itself"), name="mine.clip", dtypes=("float32",), shims=("lifts a check",)),
    replace(planted("no floor"), name="mine.Scaler", dtypes=("float32",)),
    replace(planted("rebounds", zero_peak="rises"), name="mine.cosine", dtypes=("float64",)),
    ClippingSubject("mine.unfinished", lambda *_: None, dtypes=("float32",)),
]
"""
BASELINE = """
format_version = 1
[[failure]]
id = "no-floor"
kind = "by-design"
reason = "It has no floor."
link = "https://example.org/issues/1"
[[failure.seen]]
rule = "SCALE-FLOOR"
subjects = ["mine.Scaler"]
dtypes = ["float32"]
modes = ["eager"]
symptoms = ["too-low", "zero"]
input = { config = {}, history = [{ count = 20, poison = inf }] }
"""
RULES = ("CLIP-RESULT", "CLIP-INFINITE-*", "SCALE-BACKOFF", "SCALE-FLOOR", "SCHED-VALUE", "SCHED-PAST-END", "*-OVERRUN")


@pytest.fixture(scope="session")
def real(tmp_path_factory):
    """It has a pass, a new failure, a known one, an unsupported result and an error."""
    folder = tmp_path_factory.mktemp("real")
    (folder / "mine.py").write_text(ADAPTER)
    (folder / "known.toml").write_text(BASELINE)
    options = [f"--rule={rule}" for rule in RULES] + ["--profile=quick", "--jobs=1", "--baseline=known.toml"]
    stepspec("run", "mine.py", *options, "--json", "report.json", cwd=folder, PYTHONPATH=str(TESTS))
    return folder / "report.json"


@pytest.fixture(scope="session")
def hostile(real):
    closed = {"level", "verdict", "kind", "quantity", "$float", "dtypes"}

    def with_markup(data, key=None):
        if isinstance(data, dict):
            return {name: with_markup(item, name) for name, item in data.items()}
        if isinstance(data, list):
            return [with_markup(item, key) for item in data]
        if key == "link":
            return "javascript:document.title='ran'"
        return data + HOSTILE if isinstance(data, str) and key not in closed else data

    path = real.with_name("hostile.json")
    path.write_text(json.dumps(with_markup(json.loads(real.read_text()))))
    return path
