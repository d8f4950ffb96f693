"""The files that users hand in: as Windows saves them, broken, and past the limits."""

import json
import re

import pytest

from stepspec.conformance import report
from stepspec.conformance.known_failures import baseline
from stepspec.conformance.util import files
from stepspec.conformance.util.errors import UsageError
from support import TESTS, stepspec

REPORT = TESTS / "compatibility" / "data" / "report-v1.json"
BASELINE = TESTS.parent / "examples" / "my_clipper.toml"
READERS = {"report": (report.read, REPORT), "baseline": (baseline.read, BASELINE)}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("kind", READERS)
def test_a_file_as_windows_saves_it_reads_like_a_clean_one(tmp_path, kind, encoding):
    read, clean = READERS[kind]
    (tmp_path / "saved").write_text(clean.read_text(), encoding=encoding, newline="\r\n")
    assert repr(read(tmp_path / "saved")) == repr(read(clean))


def test_an_adapter_in_utf_16_runs_and_has_a_script(tmp_path):
    source = (
        "from stepspec.adapters import *\ndef rate(step):\n    return -1.0  # \u00e9\nS = schedule_function(rate)\n"
    )
    (tmp_path / "Mine.PY").write_text(source, encoding="utf-16", newline="\r\n")
    outcome = stepspec("REPRO", tmp_path / "Mine.PY", "--RULE", "sched-in-range", "--profile", "Quick")
    assert (outcome.returncode, "return -1.0" in outcome.stdout) == (0, True), outcome.stderr


def test_names_in_a_baseline_are_matched_whatever_their_case(tmp_path):
    text = BASELINE.read_text()
    shouted = re.sub(r"(?m)^(subjects|dtypes|modes|symptoms|kind)( = .*)", lambda m: m[1] + m[2].upper(), text)
    (tmp_path / "known.toml").write_text(shouted.replace('rule = "CLIP-', 'rule = "clip-'))
    example = BASELINE.with_name("test_my_clipper.py")
    outcome = stepspec("run", example, "--rule", "*-FULL-RANGE", "--strict", "--baseline", tmp_path / "known.toml")
    assert (outcome.returncode, "KNOWN" in outcome.stdout) == (0, True)


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("report", b"", "is not JSON: Expecting value: line 1"),
        ("report", b'{\n"a": "\xff"}', "is not UTF-8 or UTF-16 at line 2"),
        ("report", b'{"schema_version": 2}', "schema version 2; upgrade stepspec"),
        ("report", b"[" * 65 + b"]" * 65, "deeper than the limit of 64"),
        ("report", b"[" * 100_000, "deeper than the limit of 64"),
        ("report", REPORT.read_bytes().replace(b'"fail"', b'"failed"'), r"results\[\d\].verdict: .* mean 'fail'"),
        ("baseline", b"format_version = 1\nrules = " + b"[" * 5000, "deeper than the limit of 64"),
        ("baseline", b"format_version = 1\npased = []", "unknown key 'pased'; did you mean 'passed'"),
        ("baseline", b"format_version = 1\n\nrules = [", "is not TOML: .*end of document"),
        ("baseline", BASELINE.read_bytes().replace(b'["zero"]', b'["zeros"]'), r"seen\[\d\]: .* mean 'zero'"),
        ("baseline", b"#" * (16 * 2**20 + 1), "larger than the limit of 16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_refused_with_its_place_and_cause(tmp_path, kind, content, message):
    (tmp_path / "given").write_bytes(content)
    with pytest.raises(UsageError, match=f"the {kind} {re.escape(str(tmp_path / 'given'))}.*{message}"):
        READERS[kind][0](tmp_path / "given")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def f():\n    return 1 / 0\nf()", "ZeroDivisionError: division by zero (FILE, line 2: return 1 / 0)"),
        ("x = 1\ndef f(:", "SyntaxError: invalid syntax (FILE, line 2: def f(:)"),
        ("raise SystemExit(0)", "SystemExit: 0 (FILE, line 1"),
        ("import os; os._exit(5)", "the process exited with status 5"),
        ("ScheduleVariant(after_end='rebounds')", "not 'rebounds'; did you mean 'rebound'? (FILE, line 1"),
        ("ClipVariant(epss=1e-6)", "did you mean 'eps'? (FILE, line 1"),
        ("ScheduleSubject('s', print, variant='hold')", "variant must be a ScheduleVariant, not 'hold'"),
        ("schedule_function(lambda step, warm_up: 0)", "did you mean 'warmup'?"),
        ("schedule_function(lambda it, max_lr=6e-4: 0)", "the parameter 'max_lr' is none of"),
        ("StepSubject('s', print, domain=Domain(('momentum',)))", "say which optimizer the loop has"),
    ],
)
def test_a_broken_adapter_gets_one_line_with_the_authors_frame(command, tmp_path, source, message):
    prefix = "" if source.startswith("def") else "from stepspec.adapters import *; "
    (tmp_path / "mine.py").write_text(prefix + source)
    outcome = command("doctor", tmp_path / "mine.py")
    assert (outcome.returncode, outcome.stdout, outcome.stderr.count("\n")) == (2, "", 1)
    assert message in outcome.stderr.replace(str(tmp_path / "mine.py"), "FILE")


def test_nothing_in_a_report_is_executed(tmp_path):
    data, program = json.loads(REPORT.read_text()), f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    for result in data["results"]:
        for failure in result["failures"]:
            failure["repro"] = program
    (tmp_path / "report.json").write_text(json.dumps(data))
    assert stepspec("repro", tmp_path / "report.json").stdout == program
    assert not (tmp_path / "ran").exists()


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def disk_full(path, raw):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (tmp_path / "kept").write_text("old")
    monkeypatch.setattr(type(tmp_path), "write_bytes", disk_full)
    with pytest.raises(UsageError, match="No space left"):
        files.write_text("new", tmp_path / "kept")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "old")]


def test_a_rewritten_file_keeps_its_line_endings_and_mode(tmp_path):
    (tmp_path / "kept").write_bytes(b"old\r\n")
    (tmp_path / "kept").chmod(0o600)
    files.rewrite_text("new\n", tmp_path / "kept")
    assert ((tmp_path / "kept").read_bytes(), (tmp_path / "kept").stat().st_mode & 0o777) == (b"new\r\n", 0o600)
