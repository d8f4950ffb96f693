"""Stopping `scripts/run_on_device.py`."""

import os
import signal
import subprocess
import sys
import time

import pytest

from stepspec.conformance import report
from support import TESTS

STALLS = """
import pathlib, time
from dataclasses import replace
from miniatures import clipping

def stalls(*arguments):
    pathlib.Path("stalled").touch()
    time.sleep(100)

QUICK = replace(clipping.subject(), dtypes=("float32",))
SUBJECTS = [QUICK, replace(QUICK, name="stalls", clip=stalls)]
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it signals a process group")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_keeps_what_was_judged_and_starts_no_other_target(number, tmp_path):
    for name in ("first.py", "second.py"):
        (tmp_path / name).write_text(STALLS)
    command = [sys.executable, "-B", TESTS.parent / "scripts" / "run_on_device.py", "first.py", "second.py"]
    command += ["--device=cpu", "--profile=quick", "--jobs=1", "--output=out"]
    environment = os.environ | {"PYTHONPATH": str(TESTS)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, start_new_session=True) as script:
        while script.poll() is None and not (tmp_path / "stalled").exists():
            time.sleep(0.05)
        # As `timeout` does: to the command, and then to its group.
        script.send_signal(number)
        os.killpg(script.pid, number)
    kept = report.read(tmp_path / "out" / "first.py.json")
    assert (script.returncode, kept.complete) == (130, False)
    assert "pass" in {result.verdict for result in kept.results}
    assert [path.name for path in (tmp_path / "out").glob("*.json")] == ["first.py.json"]
    assert (tmp_path / "out" / "site" / "index.html").exists()
