"""These tests run the real libraries: those in STEPSPEC_TARGETS, or else all that are installed."""

import os

import pytest

from stepspec.conformance import report
from stepspec.conformance.runner.targets import named_targets
from support import stepspec

TARGETS = os.environ.get("STEPSPEC_TARGETS", "").split() or [
    name for name, target in named_targets().items() if target.built_in and target.missing_module() is None
]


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
            profile = os.environ.get("STEPSPEC_PROFILE", "default")
            # tox runs an environment on each core.
            outcome = stepspec("run", target, "--profile", profile, "--jobs", "1", "--json", path)
            print(outcome.stdout, outcome.stderr)
        return report.read(path)

    return of
