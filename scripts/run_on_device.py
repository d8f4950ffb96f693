"""The whole run on an accelerator, from a bare checkout: `python3 scripts/run_on_device.py [--device gpu]`.

It installs nothing, and needs neither tox nor a network. For each library that is there it runs the suite on the CPU
and on the device, writes their difference and a script for each new failure, runs the benchmarks, and builds the site.
Ctrl-C or SIGTERM ends the step in hand, and keeps what it has judged.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = ("reference", "adapters", "conformance", "safe")
NEEDED = ("hypothesis", "jinja2", "markdown_it", "ml_dtypes", "msgspec", "numpy", "packaging", "rich", "typer")
# One process for each framework, since two would contend for the device's memory.
FRAMEWORKS = ("torch", "jax", "tensorflow")
INTERRUPTED = 130


class Steps:
    """Runs one command at a time, each in a session of its own, so that a signal reaches it only through `stop`."""

    def __init__(self) -> None:
        self.stopped = False
        self._running: subprocess.Popen[bytes] | None = None

    def stop(self, *_: object) -> None:
        # A second interruption would end the step while it writes its report, and `timeout` sends two.
        already, self.stopped = self.stopped, True
        if self._running and not already:
            self._running.send_signal(signal.SIGINT)

    def python(self, log: Path, *arguments: object) -> int:
        with log.open("w") as output:
            command = [sys.executable, "-P", *map(str, arguments)]
            self._running = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, start_new_session=True)
            status = self._running.wait()
        last = log.read_text(errors="replace").strip().rpartition("\n")[2]
        print(f"{log.stem}: status {status}. {last}", flush=True)
        # A negative status is a signal, which must not pass for success.
        return 3 if status < 0 else status

    def stepspec(self, log: Path, *arguments: object) -> int:
        return self.python(log, "-m", "stepspec.conformance", *arguments)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help="default: every built-in target that is installed")
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--import", action="append", default=[], dest="imports", metavar="MODULE")
    parser.add_argument("--profile", default="default")
    parser.add_argument("--jobs")
    parser.add_argument("--only", choices=["suite", "benchmarks"])
    parser.add_argument("--output", type=Path, default=ROOT / "reports" / "device", metavar="DIR")
    return parser.parse_args()


def check(steps: Steps, target: str, options: argparse.Namespace, on_device: list[str]) -> int:
    folder, shared = options.output, ["--profile", options.profile, *(["--jobs", options.jobs] if options.jobs else [])]
    name = Path(target).name
    report, on_cpu = folder / f"{name}.json", folder / "cpu" / f"{name}.json"
    report.unlink(missing_ok=True)
    status = steps.stepspec(folder / f"{name}.log", "run", target, *shared, *on_device, "--json", report)
    if not report.exists():
        return status
    for number, result in enumerate(json.loads(report.read_text())["results"]):
        for failure in result["failures"][:1]:
            if not failure["known"] and failure["repro"]:
                (folder / f"repro-{name}-{number}-{result['rule']}.py").write_text(failure["repro"])
    if options.device != "cpu" and not steps.stopped:
        steps.stepspec(folder / f"{name}-cpu.log", "run", target, *shared, "--json", on_cpu)
        if not steps.stopped:
            steps.stepspec(folder / f"{name}-diff.log", "diff", on_cpu, report)
    return status


def benchmark(steps: Steps, targets: list[str], options: argparse.Namespace, on_device: list[str]) -> list[int]:
    if not find_spec("pytest_benchmark"):
        print("The benchmarks need pytest-benchmark, which is not installed.")
        return [2]
    from stepspec.adapters.builtin import builtin_targets

    statuses = []
    for name in FRAMEWORKS:
        group = [target for target, entry in builtin_targets().items() if (entry.tox or (target,)) == (name,)]
        chosen = [f"--target={target}" for target in group if target in targets]
        if chosen and not steps.stopped:
            stem = options.output / f"bench-{name}"
            arguments = ["-m", "pytest", ROOT / "benchmarks", *chosen, *on_device, f"--report={stem}.json"]
            statuses.append(steps.python(stem.with_suffix(".log"), *arguments))
    return statuses


def main() -> int:
    options = parse()
    if missing := [name for name in NEEDED if not find_spec(name)]:
        sys.exit(f"stepspec needs {', '.join(missing)}, which this Python lacks")
    (options.output / "cpu").mkdir(parents=True, exist_ok=True)
    on_device = [f"--device={options.device}", *(f"--import={name}" for name in options.imports)]
    steps = Steps()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, steps.stop)
    with tempfile.TemporaryDirectory() as path:
        Path(path, "stepspec").mkdir()
        for package in PACKAGES:
            Path(path, "stepspec", package).symlink_to(ROOT / package)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [path, os.environ.get("PYTHONPATH")]))
        sys.path.insert(0, path)
        from stepspec.conformance.runner.targets import named_targets

        installed = [name for name, each in named_targets().items() if each.built_in and not each.missing_module()]
        targets = options.targets or installed
        checked = targets if options.only != "benchmarks" else []
        statuses = [check(steps, target, options, on_device) for target in checked if not steps.stopped]
        statuses += benchmark(steps, targets, options, on_device) if options.only != "suite" else []
        if any(options.output.glob("*.json")):
            steps.stepspec(options.output / "site.log", "report", options.output, "--html", options.output / "site")
    print(f"Everything is in {options.output}.")
    return INTERRUPTED if steps.stopped else max(statuses, default=2)


if __name__ == "__main__":
    sys.exit(main())
