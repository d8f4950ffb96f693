"""`stepspec baseline`, through the life of a bug: found, explained, joined by another, and mended."""

import os
import re
import tomllib
from dataclasses import replace

import pytest

from command_line import ADAPTER
from stepspec.conformance.cli.baseline import baseline as baseline_command
from stepspec.conformance.core.results import Result
from stepspec.conformance.known_failures import baseline
from stepspec.conformance.known_failures.update import Draft
from stepspec.conformance.runner import targets
from support import TESTS

SELECTION = ("--rule", "CLIP-INFINITE-THRESHOLD", "--rule", "SCALE-BACKOFF", "--jobs", "1", "--profile", "quick")


@pytest.fixture
def command(command):
    def run(name, fault, *more):
        return command(name, ADAPTER, *SELECTION, "--baseline", "known.toml", *more, fault=fault)

    return run


def test_the_life_of_a_bug(command, tmp_path):
    file, bug = tmp_path / "known.toml", "threshold over itself"
    assert "added mine-clip-clip-infinite-threshold" in command("baseline", bug).stdout
    [entry] = baseline.read(file).failure
    explained = "# Ours.\n" + file.read_text().replace(f'"{entry.reason}"', '"See ticket 7."  # soon')
    file.write_text(explained)
    assert command("run", bug, "--strict", "--seed", "3").returncode == 0
    command("baseline", bug)
    assert file.read_text() == explained

    changed = command("run", "always halves")
    assert (changed.returncode, "NOW PASSING mine.clip" in changed.stdout) == (1, True)
    command("baseline", "always halves", "--subject", "mine.Scaler")
    assert [entry.reason for entry in baseline.read(file).failure][:-1] == ["See ticket 7."]

    assert "now passes: mine-clip-clip-infinite-threshold" in command("baseline", "always halves").stdout
    updated = baseline.read(file)
    assert [entry.id for entry in updated.failure] == ["mine-scaler-scale-backoff"]
    assert updated.passed == ("mine.clip CLIP-INFINITE-THRESHOLD float32 eager",)
    assert [path.name for path in tmp_path.iterdir()] == ["known.toml"]


def test_a_crash_goes_on_file(command):
    command("baseline", "segfault")
    assert command("run", "segfault", "--strict").returncode == 0


def test_a_run_with_an_error_leaves_the_file_alone(command, tmp_path):
    (tmp_path / "known.toml").write_text("format_version = 1\n")
    assert command("baseline", "bad adapter").returncode == 3
    assert (tmp_path / "known.toml").read_text() == "format_version = 1\n"


@pytest.mark.parametrize(("output", "records_passes"), [("mine.toml", True), ("shipped.toml", False)])
def test_a_built_in_target_with_nothing_on_file_yet(tmp_path, monkeypatch, output, records_passes):
    monkeypatch.setenv("PYTHONPATH", str(TESTS), prepend=os.pathsep)
    monkeypatch.setenv("FAULT", "threshold over itself")
    monkeypatch.setattr(targets, "resolve", lambda names: [targets.Target("mine", str(ADAPTER), built_in=True)])
    monkeypatch.setattr(baseline, "shipped_file", lambda target: tmp_path / "shipped.toml")
    baseline_command(output=tmp_path / output, rule=["CLIP-INFINITE-*", "CLIP-RESULT"], profile="quick", jobs=1)
    written = baseline.read(tmp_path / output)
    assert [failure.id for failure in written.failure] == ["mine-clip-clip-infinite-threshold"]
    assert (bool(written.passed), bool(written.rules)) == (records_passes, records_passes)


def test_shipped_lists_are_merged_whole():
    texts = [baseline.shipped_file(name).read_text() for name in ("flax", "deepspeed")]
    merged = tomllib.loads(Draft.of(texts).text())["failure"]
    originals = [entry for text in texts for entry in tomllib.loads(text)["failure"]]
    assert repr([entry | {"id": ""} for entry in merged]) == repr([entry | {"id": ""} for entry in originals])
    assert len({entry["id"] for entry in merged}) == len(merged)


def test_a_failure_that_is_mended_in_one_place_stays_on_file_for_the_others(tmp_path):
    def places(known):
        [entry] = [entry for entry in known.failure if entry.id == "squares-overflow"]
        return {(s.rule, a, b, c) for s in entry.seen for a in s.subjects for b in s.dtypes for c in s.modes}

    before = baseline.shipped("optax")
    rule, subject, dtype, mode = mended = ("CLIP-HALF-RANGE", "optax.clip_by_global_norm", "float16", "jit")
    result = Result("optax", subject, "clipping", rule, "MUST", dtype, mode, "pass")
    draft = Draft.of([baseline.shipped_file("optax").read_text()])
    draft.drop_what_now_passes([replace(result, now_passing=("squares-overflow",))])
    (tmp_path / "known.toml").write_text(draft.text())
    after = baseline.read(tmp_path / "known.toml")
    assert (places(before) - places(after), places(after) - places(before)) == ({mended}, set())
    assert [entry.reason for entry in after.failure] == [entry.reason for entry in before.failure]


SEEN = """rule = "CLIP-RESULT", subjects = ["a", "b"], dtypes = ["float16", "float32"], modes = ["eager"], \
symptoms = ["nan"], input = { config = {}, leaves = [] }"""


def after_mending(text, name, places):
    draft = Draft.of([text])
    passes = [
        Result("t", subject, "clipping", "CLIP-RESULT", "MUST", dtype, "eager", "pass") for subject, dtype in places
    ]
    draft.drop_what_now_passes(replace(result, now_passing=(name,)) for result in passes)
    return draft.text()


def test_entries_written_inline_are_updated_like_any():
    text = f'format_version = 1\nfailure = [{{ id = "x", kind = "bug", reason = "Ours.", seen = [{{ {SEEN} }}] }}]\n'
    [entry] = tomllib.loads(after_mending(text, "x", [("a", "float16")]))["failure"]
    left = [(occurrence["subjects"], occurrence["dtypes"]) for occurrence in entry["seen"]]
    assert (entry["reason"], left) == ("Ours.", [(["a"], ["float32"]), (["b"], ["float16", "float32"])])


def test_a_mended_entry_takes_its_own_comment_and_no_other():
    entry = '\n# About {0}.\n[[failure]]\nid = "{0}"\nkind = "bug"\nreason = "Ours."\n[[failure.seen]]\n{1}\n'
    seen = re.sub(r", (?=subjects|dtypes|modes|symptoms|input)", "\n", SEEN)
    text = "format_version = 1\n" + entry.format("x", seen) + entry.format("y", seen)
    after = after_mending(text, "x", [(subject, dtype) for subject in "ab" for dtype in ("float16", "float32")])
    assert ("About x" in after, '# About y.\n[[failure]]\nid = "y"' in after) == (False, True), after
