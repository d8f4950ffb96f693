"""How much memory a worker holds and may hold. Where there is no /proc, the system alone sets the limit."""

import contextlib
import os
from pathlib import Path

GIBIBYTE = 2**30
_SHARE_FOR_WORKERS = 0.75


def default_limit(jobs: int) -> float:
    """In GiB: an equal part of most of the machine's memory, so that a runaway subject cannot take the parent down."""
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * _SHARE_FOR_WORKERS / jobs / GIBIBYTE
    except (AttributeError, ValueError, OSError):
        return float("inf")


def resident(pid: int) -> float:
    """In GiB, without the pages that are shared with files, such as a framework's libraries."""
    try:
        _, pages, shared, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
    except (OSError, ValueError):
        return 0.0
    return (pages - shared) * os.sysconf("SC_PAGE_SIZE") / GIBIBYTE


def raise_oom_score() -> None:
    """If the system runs out first, as under a container's limit, it should end this process and not its parent."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
