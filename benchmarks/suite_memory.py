"""A run's memory above the library's own import: `python benchmarks/suite_memory.py TARGET [OPTION ...]`."""

import subprocess
import sys

from stepspec.conformance.runner.targets import resolve

# A new, small process, since a child's peak starts from its parent's size.
_MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def largest_process(*arguments: str) -> float:
    """In MiB as Linux counts it, among a Python process and its workers."""
    return int(subprocess.check_output([sys.executable, "-c", _MEASURE, sys.executable, "-P", *arguments])) / 1024


def main() -> None:
    (target,) = resolve(sys.argv[1:2])
    imported = largest_process("-c", f"import {', '.join(target.modules)}")
    run = largest_process("-m", "stepspec.conformance", "run", *sys.argv[1:])
    print(
        f"the import: {imported:.0f} MiB; the run's largest process: {run:.0f} MiB; above it: {run - imported:.0f} MiB"
    )


if __name__ == "__main__":
    main()
