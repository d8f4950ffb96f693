"""How much memory a worker holds and may hold. Where there is no /proc, the system alone sets the limit."""

import contextlib
import os
from pathlib import Path

GIBIBYTE = 2**30
_SHARE_FOR_WORKERS = 0.75


def default_limit(jobs: int) -> float:
    """A worker's default limit in GiB: its share of most of the memory, so a runaway subject cannot kill the parent."""
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * _SHARE_FOR_WORKERS / jobs / GIBIBYTE
    except (AttributeError, ValueError, OSError):
        return float("inf")


def resident(pid: int) -> float:
    """A process's resident memory in GiB, without file-backed pages such as a framework's libraries."""
    try:
        _, pages, shared, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
    except (OSError, ValueError):
        return 0.0
    return (pages - shared) * os.sysconf("SC_PAGE_SIZE") / GIBIBYTE


def raise_oom_score() -> None:
    """Make the OOM killer pick this process before its parent, for example under a container's memory limit."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
