"""Runs the ordinary command line on each release of each pair."""

import os
from pathlib import Path

import pytest

from history.environments import link_suite, run_suite
from history.pairs import PAIRS
from stepspec.conformance import report

CACHE = os.environ.get("STEPSPEC_HISTORY_CACHE")

pytestmark = [
    pytest.mark.skipif(not CACHE, reason="it installs gigabytes; run `tox -e history`"),
    pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair.name),
]


@pytest.fixture
def judge(pair, tmp_path):
    """A function that runs one version of the package, and returns the pair's result and the --strict exit status."""

    def run(version):
        saved = tmp_path / "report.json"
        filters = ["--subject", pair.subject, "--rule", pair.rule, "--dtype", pair.dtype, "--mode", pair.mode]
        arguments = [pair.target, *filters, "--strict", "--jobs", "1", "--json", saved]
        releases = [f"{pair.package}=={version}", *pair.beside]
        done = run_suite(Path(CACHE).resolve(), link_suite(tmp_path), pair.base, releases, arguments)
        print(done.stdout, done.stderr)
        found = report.read(saved)
        assert found.packages[found.libraries[pair.target]].version == version
        (result,) = found.results
        return result, done.returncode

    return run


def test_the_bad_release_fails_for_its_cause(pair, judge):
    result, status = judge(pair.bad)
    assert (result.verdict, result.known, status) == ("fail", False, 1)
    new = {(failure.edge, failure.symptom): failure for failure in result.failures if not failure.known}
    assert (pair.edge, pair.symptom) in new
    failure = new[pair.edge, pair.symptom]
    assert failure.repro
    if isinstance(pair.observed, str):
        assert pair.observed in failure.observed
    else:
        assert failure.observed == pytest.approx(pair.observed, rel=1e-5, abs=0, nan_ok=True)


def test_the_good_release_passes(pair, judge):
    result, _ = judge(pair.good)
    assert result.verdict == "pass"
