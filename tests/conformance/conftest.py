"""The `stepspec` command, with a fault planted in `adapter_file.py`."""

import os
import signal
import sys
from subprocess import CompletedProcess

import pytest

from command_line import ADAPTER
from stepspec.conformance.cli import main
from support import TESTS


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Calls the command's `main` in this process, which saves a second of imports. Its workers are real processes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("PYTHONPATH", f"{TESTS}{os.pathsep}{TESTS / 'command_line'}")
    handlers = {each: signal.getsignal(each) for each in (signal.SIGTERM, signal.SIGHUP)}

    def run(*arguments, fault=""):
        monkeypatch.setenv("FAULT", fault)
        monkeypatch.setattr(sys, "argv", ["stepspec", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return CompletedProcess(sys.argv, ending.value.code, *capfd.readouterr())

    yield run
    for each, handler in handlers.items():
        signal.signal(each, handler)


@pytest.fixture
def run(command):
    return lambda *arguments, **options: command(
        "run", ADAPTER, "--profile", "quick", "--jobs", "1", *arguments, **options
    )
