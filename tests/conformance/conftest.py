"""The `stepspec` command, run as a user runs it, with a fault planted in `adapter_file.py`."""

import os

import pytest

from command_line import ADAPTER
from support import TESTS, stepspec


@pytest.fixture
def command(tmp_path):
    def run(*arguments, fault=""):
        return stepspec(
            *arguments, cwd=tmp_path, FAULT=fault, PYTHONPATH=f"{TESTS}{os.pathsep}{TESTS / 'command_line'}"
        )

    return run


@pytest.fixture
def run(command):
    return lambda *arguments, **options: command(
        "run", ADAPTER, "--profile", "quick", "--jobs", "1", *arguments, **options
    )
