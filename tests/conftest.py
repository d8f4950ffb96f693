"""A test marked `target` runs a real library: one in STEPSPEC_TARGETS, or else any that is installed."""

import os
import shutil
import tempfile

import pytest

from stepspec.conformance import report
from support import PROFILE, TARGETS, stepspec

# Hypothesis caches constants on disk, and the checkout is no place for them.
_STORAGE = tempfile.TemporaryDirectory()
os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = _STORAGE.name


def pytest_unconfigure():
    _STORAGE.cleanup()


def pytest_collection_modifyitems(config, items):
    absent = [item for item in items if (mark := item.get_closest_marker("target")) and mark.args[0] not in TARGETS]
    config.hook.pytest_deselected(items=absent)
    items[:] = [item for item in items if item not in absent]


@pytest.fixture(scope="session")
def reports(tmp_path_factory):
    """The report of a whole run of a target, made once."""
    folder = tmp_path_factory.mktemp("reports")

    def of(target):
        path = folder / f"{target}.json"
        if not path.exists():
            # tox runs an environment on each core.
            outcome = stepspec("run", target, "--profile", PROFILE, "--jobs", "1", "--json", path)
            print(outcome.stdout, outcome.stderr)
        return report.read(path)

    return of


@pytest.fixture(scope="session")
def program():
    """The path of the first of these programs that is installed. `.ci/run` installs them, and allows no skip."""

    def find(*names):
        if found := next(filter(None, map(shutil.which, names)), None):
            return found
        return (pytest.fail if os.environ.get("STEPSPEC_NO_SKIPS") else pytest.skip)(f"{names[0]} is not installed")

    return find
