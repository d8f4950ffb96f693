"""The `stepspec` command, run as a user runs it."""

import os
import shlex
import signal
import subprocess
import sys
import time

import pytest

from stepspec.conformance import report
from stepspec.conformance.catalog import RULES
from stepspec.conformance.targets import named_targets
from support import TESTS, WITHOUT_STEPSPEC, python, stepspec, strict_json

ADAPTER = TESTS / "suite" / "adapter_file.py"
BASELINE = """
format_version = 1

[[failure]]
id = "threshold-over-itself"
kind = "bug"
reason = "It divides infinity by itself."

[[failure.seen]]
rule = "CLIP-INFINITE-THRESHOLD"
subjects = ["mine.clip"]
dtypes = ["float32"]
modes = ["eager"]
symptoms = ["nan"]
region = ["threshold == inf"]
input.config = { threshold = inf }
input.leaves = [{ values = [3.0] }]
"""
INFINITE = ("--rule", "CLIP-INFINITE-THRESHOLD")


@pytest.fixture
def command(tmp_path):
    def run(*arguments, fault=""):
        return stepspec(*arguments, cwd=tmp_path, FAULT=fault, PYTHONPATH=f"{TESTS}{os.pathsep}{TESTS / 'suite'}")

    return run


@pytest.fixture
def run(command):
    return lambda *arguments, **options: command(
        "run", ADAPTER, "--profile", "quick", "--jobs", "1", *arguments, **options
    )


def test_a_clean_run_and_its_report(run, tmp_path):
    outcome = run("--json", "out/report.json", "--seed", "5")
    assert (outcome.returncode, outcome.stderr) == (0, "")
    assert "junk" not in outcome.stdout
    assert max(map(len, outcome.stdout.splitlines())) <= 80
    written = strict_json(tmp_path / "out/report.json")
    assert [written[key] for key in ("schema_version", "seed", "profile", "device")] == [1, 5, "quick", "cpu"]
    assert set(written["packages"]["numpy"]) == {"version", "path"}
    assert {"subject", "area", "rule", "level", "dtype", "mode", "verdict", "known", "cases"} <= set(
        written["results"][0]
    )
    assert {result["verdict"] for result in written["results"]} == {"pass"}
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "report.json"]


def test_a_failure_is_short_and_replays(run, command):
    outcome = run("--rule", "clip-inf*", "--rule", "SCALE-*", fault="threshold over itself")
    assert outcome.returncode == 1
    account = outcome.stdout.partition("\n\n")[0].splitlines()
    assert account[0] == "FAIL CLIP-INFINITE-THRESHOLD (MUST): mine.clip, float32, eager"
    assert len(account) <= 15
    assert all(part in outcome.stdout for part in ("gradients: [3, 4]", "element [0]: nan", "turns weights into NaN"))
    replayed = command(*shlex.split(account[-1])[2:], fault="threshold over itself")
    assert replayed.stdout.splitlines()[: len(account)] == account


def test_a_new_should_failure_counts_only_when_strict(run):
    arguments = ("--rule", "SCALE-GROWTH-TIMING")
    assert [run(*arguments, *flag, fault="grows a step late").returncode for flag in ([], ["--strict"])] == [0, 1]


def test_filters_and_jobs_change_no_result(run, tmp_path):
    run("--json", "all.json", "--jobs", "1", "--profile", "default", "--rule", "*-RES*", fault="forgets overflows")
    run(
        "--json", "one.json", "--jobs", "2", "--profile", "default", "--rule", "SCALE-RESUME", fault="forgets overflows"
    )
    everything, [one] = (strict_json(tmp_path / name)["results"] for name in ("all.json", "one.json"))
    assert one["verdict"] == "fail"
    assert one in everything


def test_a_baseline_as_windows_saves_it_makes_a_failure_known(run, tmp_path):
    (tmp_path / "known.toml").write_text(BASELINE, encoding="utf-8-sig", newline="\r\n")
    outcome = run(*INFINITE, "--baseline", "known.toml", "--json", "report.json", fault="threshold over itself")
    [result] = report.read(tmp_path / "report.json").results
    assert (outcome.returncode, result.verdict, result.known) == (0, "fail", True)
    assert "It divides infinity by itself." in outcome.stdout
    mended = run(*INFINITE, "--baseline", "known.toml", "--strict")
    assert (mended.returncode, "NOW PASSING" in mended.stdout) == (1, True)


def test_a_pass_that_turns_unsupported_is_a_regression(run, tmp_path):
    (tmp_path / "known.toml").write_text('format_version = 1\npassed = ["mine.clip CLIP-SPARSE float32 eager"]')
    outcome = run("--rule", "CLIP-SPARSE", "--baseline", "known.toml", fault="drops sparse")
    assert (outcome.returncode, "REGRESSION" in outcome.stdout) == (1, True)


def test_a_rule_newer_than_the_baseline_only_warns(run, tmp_path):
    (tmp_path / "known.toml").write_text('format_version = 1\nrules = ["CLIP-RESULT"]')
    outcome = run(*INFINITE, "--baseline", "known.toml", fault="threshold over itself")
    assert (outcome.returncode, outcome.stdout.split()[0]) == (0, "WARNING")


@pytest.mark.parametrize(
    ("fault", "message"), [("bad adapter", "clip must give a Clipped"), ("typo", "AttributeError")]
)
def test_an_adapter_at_fault_is_an_error(run, fault, message):
    outcome = run(*INFINITE, fault=fault)
    assert (outcome.returncode, message in outcome.stdout) == (3, True)


def test_several_targets_share_the_jobs(command, tmp_path):
    """Each target, as it loads, notes which of the workers before it are still alive."""
    source = """
import os, pathlib
from adapter_file import CLIPPER
for earlier in pathlib.Path().glob("*.pid"):
    try:
        os.kill(int(earlier.stem), 0)
        pathlib.Path("overlap").touch()
    except ProcessLookupError:
        pass
pathlib.Path(f"{os.getpid()}.pid").touch()
"""
    names = ["one.py", "two.py", "three.py"]
    for name in names:
        (tmp_path / name).write_text(source)
    command("run", *names, *INFINITE, "--jobs", "1", "--json", "report.json")
    results = report.read(tmp_path / "report.json").results
    assert [(result.target, result.verdict) for result in results] == [(name, "pass") for name in names]
    assert not (tmp_path / "overlap").exists()


def test_an_installed_library_that_will_not_import_is_an_error(tmp_path):
    for module in ("jmp", "jax", "jaxlib"):
        (tmp_path / f"{module}.py").write_text("raise ImportError('undefined symbol')")
    outcome = stepspec("run", "jmp", "--json", tmp_path / "report.json", PYTHONPATH=str(tmp_path))
    [result] = strict_json(tmp_path / "report.json")["results"]
    assert (outcome.returncode, result["verdict"]) == (3, "error")
    assert "undefined symbol" in result["reason"]


def test_text_from_a_library_stays_text(run):
    outcome = run(*INFINITE, fault="markup")
    assert "[bold] [2J[/nothing]" in outcome.stdout


@pytest.mark.parametrize(
    ("fault", "symptom"),
    [
        ("segfault", "crash"),
        ("exit", "crash"),
        ("exit beside a child", "crash"),
        ("hang", "hang"),
        ("prints for ever", "hang"),
        ("asks for an exabyte", "raises:MemoryError"),
        pytest.param("hoards memory", "crash", marks=pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")),
    ],
)
def test_a_lost_worker_costs_one_result(run, tmp_path, fault, symptom):
    limits = ("--timeout", "5" if symptom == "hang" else "100", "--max-memory", "0.3")
    outcome = run("--rule", "CLIP-*-THRESHOLD", "--json", "report.json", *limits, fault=fault)
    before, lost, after = report.read(tmp_path / "report.json").results
    assert (outcome.returncode, before.verdict, lost.verdict, after.verdict) == (1, "pass", "fail", "pass")
    assert (lost.failures[0].symptom, lost.failures[0].input_text) == (symptom, ("threshold=inf", "gradients: [3, 4]"))


def interrupt_once_hanging(folder, interruption, fault):
    """The exit status, and the worker's process id."""
    arguments = ["-m", "stepspec.conformance", "run", ADAPTER, "--rule", "CLIP-*-THRESHOLD", "--json", "report.json"]
    with subprocess.Popen(
        [sys.executable, *arguments, "--jobs", "1"],
        cwd=folder,
        env=os.environ | {"FAULT": fault, "PYTHONPATH": str(TESTS)},
        stdout=subprocess.DEVNULL,
        # A job in the background inherits ignored signals.
        preexec_fn=lambda: [signal.signal(each, signal.SIG_DFL) for each in (signal.SIGINT, signal.SIGHUP)],
    ) as process:
        while process.poll() is None and not ((folder / "hanging").exists() and (folder / "hanging").read_text()):
            time.sleep(0.1)
        process.send_signal(interruption)
    return process.returncode, int((folder / "hanging").read_text())


@pytest.mark.parametrize(
    ("interruption", "fault", "verdicts"),
    [
        (signal.SIGINT, "hang", ["pass"]),
        (signal.SIGTERM, "hang", ["pass"]),
        (signal.SIGHUP, "hang", ["pass"]),
        (signal.SIGINT, "hangs on import", []),
    ],
)
def test_an_interrupted_run_leaves_a_report_and_no_worker(tmp_path, interruption, fault, verdicts):
    status, worker = interrupt_once_hanging(tmp_path, interruption, fault)
    written = report.read(tmp_path / "report.json")
    assert (status, written.complete, [result.verdict for result in written.results]) == (130, False, verdicts)
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


def test_a_worker_does_not_outlive_a_parent_that_is_killed(tmp_path):
    _, worker = interrupt_once_hanging(tmp_path, signal.SIGKILL, "hang")

    def running():
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(worker)], capture_output=True, text=True, check=False)
        return state.stdout.strip()[:1] not in ("", "Z")

    for _ in range(600):
        if not running():
            break
        time.sleep(0.1)
    assert not running()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "optaxx"], "no target matches 'optaxx'; did you mean 'optax'?"),
        (["run", "nothing"], "`stepspec list targets` shows them"),
        (["run", "absent.py"], "the adapter file absent.py does not exist"),
        (["run", "broken.py"], "NameError: name 'oops' is not defined"),
        (["run", "os:sep"], "os:sep is no list of subjects"),
        (["run", ADAPTER, "--rule", "CLIP-REZULT"], "did you mean 'CLIP-RESULT'?"),
        (["run", ADAPTER, "--area", "optimizer"], "the areas are clipping"),
        (["run", ADAPTER, "--dtype", "int8"], "the dtypes are float16"),
        (["run", ADAPTER, "--subject", "yours.*"], "no subject matches 'yours.*'"),
        (["run", ADAPTER, "--mode", "jit"], "the modes are eager"),
        (["run", ADAPTER, "--area", "schedule"], "the filters match nothing"),
        (["run", ADAPTER, "--profile", "slow"], "the profiles are quick, default, deep"),
        (["run", ADAPTER, "--jobs", "0"], "must be above zero"),
        (["run", ADAPTER, "--device", "gpu"], "has no device 'gpu'"),
        (["run", ADAPTER, "--json", "broken.py/report.json"], "cannot write"),
        (["run", ADAPTER, "--baseline", "absent.toml"], "cannot read the baseline absent.toml"),
        (["run", ADAPTER, "--baseline", "broken.py"], "the baseline broken.py is not TOML"),
        (["run", ADAPTER, "--baseline", "newer.toml"], "format version 2; upgrade stepspec"),
        (["run", ADAPTER, "--baseline", "typo.toml"], "failure[0].seen[0]: 'treshold == inf' names 'treshold'"),
        (["explain", "SCALE-FLOR"], "did you mean 'SCALE-FLOOR'?"),
        (["list", "rule"], "did you mean 'rules'?"),
        (["repro", ADAPTER, *INFINITE], "no selected result fails"),
        (["repro", "absent.json"], "cannot read the report"),
        (["run", "--sede", "1"], "--seed"),
        (["run", "--seed", "one"], "Invalid value for '--seed'"),
        (["run", ADAPTER, "--baseline", "typo.toml", "--json", "typo.toml"], "it is an input"),
        (["runn"], "'run'"),
        (["new", "shedule"], "did you mean 'schedule'?"),
        (["new", "schedule", "-o", "broken.py"], "broken.py exists already"),
        (["baseline", ADAPTER, "-o", "typo.toml"], "names 'treshold'"),
        (["compare", "schedule", "--warmup", "5"], "give either --decay"),
        (["compare", "schedule", "--decay", "5", "--peak", "-1"], "--peak must be finite and not negative"),
        (["compare", "schedule", ADAPTER, "--decay", "5"], "has a cosine schedule"),
        (["compare", "scaler", "--history", "FX"], "is no list of steps"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_usage_gets_one_line(command, tmp_path, arguments, message):
    (tmp_path / "broken.py").write_text("oops")
    (tmp_path / "newer.toml").write_text("format_version = 2")
    (tmp_path / "typo.toml").write_text(BASELINE.replace('"threshold == inf"', '"treshold == inf"'))
    outcome = command(*arguments)
    assert (outcome.returncode, outcome.stdout, outcome.stderr.count("\n")) == (2, "", 1)
    assert message in outcome.stderr


def test_nothing_but_unsupported_results_is_nothing_ran(run):
    outcome = run("--rule", "CLIP-SPARSE", fault="drops sparse")
    assert (outcome.returncode, outcome.stderr.startswith("stepspec: nothing ran")) == (2, True)


def test_a_missing_library_is_named_with_its_fix(command):
    absent = [name for name, target in named_targets().items() if target.missing_module()]
    if not absent:
        pytest.skip("every library is installed")
    outcome = command("run", absent[0])
    assert (outcome.returncode, outcome.stderr.count("\n")) == (2, 1)
    assert "is not installed; run `pip install " in outcome.stderr


def test_a_target_can_be_an_object_or_an_entry_point(command, tmp_path):
    assert "mine.Scaler" not in command("list", "subjects", "adapter_file:CLIPPER").stdout
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text("[stepspec.targets]\nmine = adapter_file:SUBJECTS\n")
    listed = stepspec(
        "list", "subjects", "mine", PYTHONPATH=os.pathsep.join(map(str, [tmp_path, TESTS, TESTS / "suite"]))
    )
    assert [line for line in listed.stdout.splitlines() if not line.startswith(" ")] == ["mine.clip", "mine.Scaler"]


def test_list_and_explain(command):
    assert all(name in command("list").stdout for name in ("optax", "gns-pytorch"))
    rules = command("list", "rules").stdout
    assert all(rule in rules for rule in RULES)
    explained = " ".join(command("explain", "scale-growth-timing").stdout.split())
    assert all(part in explained for part in ("SHOULD", "not one step later", "Known in flax"))
    assert "Tolerance" in command("explain", "clipping").stdout


def test_repro_from_a_run_or_a_report(run, command, tmp_path):
    selected = ("--rule", "SCALE-BACKOFF")
    run(*selected, "--json", "report.json", fault="always halves")
    command("repro", ADAPTER, *selected, "-o", "repro.py", fault="always halves")
    assert command("repro", "report.json").stdout == (tmp_path / "repro.py").read_text()
    assert "AssertionError" in python("-c", WITHOUT_STEPSPEC, tmp_path / "repro.py").stderr


@pytest.mark.parametrize(
    ("fault", "status", "summary"),
    [("", 0, "2 passed"), ("keeps counting", 1, "1 failed"), ("grows a step late", 0, "1 xfailed")],
)
def test_the_same_checks_run_under_pytest(tmp_path, fault, status, summary):
    environment = {"STEPSPEC_TARGETS": str(ADAPTER), "FAULT": fault, "PYTHONPATH": str(TESTS)}
    arguments = ["--pyargs", "stepspec.conformance", "-k", "SCALE-GROWTH", "-W", "error", "-p", "no:cacheprovider"]
    outcome = python("-m", "pytest", *arguments, cwd=tmp_path, **environment)
    assert (outcome.returncode, summary in outcome.stdout.splitlines()[-1]) == (status, True), outcome.stdout
