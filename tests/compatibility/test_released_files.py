"""Files from the release 9c98efa still open whole, and still do their job.

That release wrote everything in `data/` but `faulty.py`, which it ran. A failure here is never fixed by editing them.
"""

import hashlib
import json
import lzma
import shutil
import tomllib
from pathlib import Path

import jsonschema
import pytest

from stepspec.conformance import report
from stepspec.conformance.known_failures import baseline
from stepspec.conformance.tools import vectors
from stepspec.conformance.util.serialization import encode
from support import TESTS, python, stepspec

DATA = Path(__file__).with_name("data")
AREAS = {"clipping", "loss-scale", "schedule", "noise-scale", "accumulation", "step"}


def only_the_keys_of(original, data):
    """A later release may add keys."""
    if isinstance(original, dict):
        return {key: only_the_keys_of(original[key], data[key]) for key in original}
    if isinstance(original, list):
        return [only_the_keys_of(*pair) for pair in zip(original, data, strict=True)]
    return data


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(DATA, tmp_path / "project")


def test_the_files_are_unchanged():
    recorded = {name: digest for digest, name in map(str.split, DATA.with_name("SHA256SUMS").read_text().splitlines())}
    assert {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in DATA.glob("*.*")} == recorded


@pytest.mark.parametrize("name", ["report-v1.json", "report-faulty-v1.json"])
def test_a_report_opens_whole_and_fits_the_schema(name, tmp_path):
    original = json.loads((DATA / name).read_text())
    report.write(report.read(DATA / name), tmp_path / "again.json")
    # As text, which tells 1 from 1.0.
    assert repr(only_the_keys_of(original, json.loads((tmp_path / "again.json").read_text()))) == repr(original)
    jsonschema.validate(original, report.schema())


def test_a_report_is_published(folder):
    outcome = stepspec("report", "report-faulty-v1.json", "--html", "site", "--markdown", "summary.md", cwd=folder)
    assert outcome.returncode == 0, outcome.stderr
    assert "`faulty.step` breaks **STEP-CLIP-UNSCALED**" in (folder / "summary.md").read_text()
    assert "faulty.step" in (folder / "site" / "findings.html").read_text()


@pytest.mark.parametrize("name", ["baseline-v1.toml", "known-failures-v1.toml"])
def test_a_baseline_opens_whole(name):
    original, opened = encode(tomllib.loads((DATA / name).read_text())), baseline.read(DATA / name)
    assert repr(only_the_keys_of(original, encode(opened))) == repr(original)
    for occurrence in (occurrence for failure in opened.failure for occurrence in failure.seen):
        stored = encode(occurrence.input)
        assert repr(only_the_keys_of(stored, encode(occurrence.case()))) == repr(stored)


def test_a_baseline_keeps_a_run_green_and_the_old_report_shows_no_regression(folder):
    options = ("--profile", "quick", "--jobs", "1", "--baseline", "baseline-v1.toml", "--json", "now.json")
    outcome = stepspec("run", "faulty.py", *options, cwd=folder)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    known = [result for result in report.read(folder / "now.json").results if result.known]
    assert {result.area for result in known} == AREAS
    assert {failure.known.id for result in known for failure in result.failures} == {
        failure.id for failure in baseline.read(DATA / "baseline-v1.toml").failure
    }
    assert stepspec("diff", "report-faulty-v1.json", "now.json", cwd=folder).returncode == 0


def test_an_adapter_of_each_area_passes(folder):
    names = [path.name for path in folder.glob("*_adapter.py")]
    outcome = stepspec("run", *names, "--profile", "quick", "--jobs", "1", "--json", "now.json", cwd=folder)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    assert {result.area for result in report.read(folder / "now.json").results if result.verdict == "pass"} == AREAS


def test_the_vectors_fit_the_schema_and_still_catch_a_fault(tmp_path):
    path = tmp_path / "vectors.json"
    path.write_bytes(lzma.decompress((DATA / "vectors-v1.json.xz").read_bytes()))
    stored = json.loads(path.read_text())
    # One of each rule, since jsonschema takes seconds for each megabyte.
    sample = {
        key: list({each["rule"]: each for each in value}.values()) if isinstance(value, list) else value
        for key, value in stored.items()
    }
    jsonschema.validate(sample, vectors.schema())
    consumer = TESTS / "conformance" / "tools" / "consume_vectors.py"
    right, wrong = (json.loads(python("-I", "-S", consumer, path, *fault).stdout) for fault in ([], ["floor"]))
    assert (right["broken"], "SCALE-FLOOR" in wrong["broken"]) == ([], True)


def test_the_documented_names_import():
    """`pytest --pyargs stepspec.conformance` and `-m stepspec.conformance.torchrun` have tests of their own."""
    program = """
from stepspec.conformance import parametrize_with_checks
from stepspec.conformance.report import read
from stepspec.conformance.cli import main
main()
"""
    assert python("-P", "-c", program, "--version").stdout.startswith("stepspec ")
