"""`pytest --pyargs stepspec.conformance` runs the suite. STEPSPEC_* variables stand for the options of `run`."""

import os

from stepspec.conformance.runner.pytest_checks import conformance_test
from stepspec.conformance.runner.run import DEFAULT_SEED, Options

test_conformance = conformance_test(
    os.environ.get("STEPSPEC_TARGETS", "").split(),
    Options(
        device=os.environ.get("STEPSPEC_DEVICE", "cpu"),
        profile=os.environ.get("STEPSPEC_PROFILE", "default"),
        seed=int(os.environ.get("STEPSPEC_SEED", DEFAULT_SEED)),
        jobs=1,
        imports=tuple(os.environ.get("STEPSPEC_IMPORT", "").split()),
    ),
    strict=os.environ.get("STEPSPEC_STRICT") == "1",
)
