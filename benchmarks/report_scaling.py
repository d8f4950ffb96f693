"""How the time and memory of `stepspec report` grow: `python benchmarks/report_scaling.py reports`.

It publishes the reports in a folder, then ten copies of them that pose as ten releases.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def pose_as_releases(reports: Path, copies: int, folder: Path) -> int:
    """The number of results written."""
    results = 0
    for path in sorted(reports.glob("*.json")):
        report = json.loads(path.read_text(encoding="utf-8"))
        for copy in range(copies):
            packages = {name: each | {"version": f"{copy}.0"} for name, each in report["packages"].items()}
            (folder / f"{copy}-{path.name}").write_text(json.dumps(report | {"packages": packages}))
            results += len(report["results"])
    return results


def publish(folder: Path) -> tuple[float, float]:
    """Seconds, and the peak resident MiB as Linux counts it."""
    outputs = ["--html", "out", "--markdown", "out/s.md", "--junit", "out/j.xml", "--badge", "out/b.svg"]
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "stepspec.conformance", "report", ".", *outputs], cwd=folder)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("stepspec report failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main() -> None:
    measured = []
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            results = pose_as_releases(Path(sys.argv[1]), copies, Path(folder))
            measured.append(publish(Path(folder)))
        print(f"{results} results: {measured[-1][0]:.1f} s, {measured[-1][1]:.0f} MiB")
    (seconds, memory), (more_seconds, more_memory) = measured
    print(f"ten times the results: {more_seconds / seconds:.1f} times the time, {more_memory / memory:.1f} the memory")


if __name__ == "__main__":
    main()
