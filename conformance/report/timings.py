"""Groups benchmarks into tables, and formats their cells for the terminal, Markdown and the site."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from stepspec.conformance.report.measurement import Measurement

COLUMNS = ("time", "to the floor", "GB/s", "peak memory", "first call", "error")


@dataclass(frozen=True)
class TimingTable:
    """Measurements of one operation on one workload, dtype and device."""

    rows: list[Measurement]

    @property
    def title(self) -> str:
        first = self.rows[0]
        return ", ".join([first.workload, first.dtype, first.device])

    @property
    def longest(self) -> float:
        """The ratio at which a bar is full. It is capped, so that one outlier does not make the other bars tiny."""
        ratios = sorted(row.ratio for row in self.rows if row.ratio is not None)
        return max(1.25, min(ratios[-1], 4 * ratios[len(ratios) // 2])) if ratios else 0.0


def tables_by_operation(measurements: Iterable[Measurement]) -> dict[str, list[TimingTable]]:
    grouped: dict[str, dict[tuple[str, ...], list[Measurement]]] = defaultdict(lambda: defaultdict(list))
    for each in measurements:
        grouped[each.operation][each.workload, each.dtype, each.device].append(each)
    return {operation: list(map(TimingTable, tables.values())) for operation, tables in grouped.items()}


def cells(row: Measurement) -> list[str]:
    """Format a row as one string for each of `COLUMNS`."""
    return [
        duration(row.seconds),
        "" if row.ratio is None else f"{row.ratio:.2f}" if row.ratio >= 0.1 else f"1/{1 / row.ratio:.0f}",
        "" if row.gigabytes_per_second is None else f"{row.gigabytes_per_second:.1f}",
        "" if row.peak_bytes is None else f"{row.peak_bytes / 2**20:,.0f} MiB",
        duration(row.first_seconds),
        f"{row.error:.0e}".replace("0e+00", "0") + " (wrong)" * (not row.agrees),
    ]


def duration(seconds: float) -> str:
    unit, name = (1.0, "s") if seconds >= 0.9995 else (1e-3, "ms") if seconds >= 0.9995e-3 else (1e-6, "µs")
    return f"{seconds / unit:.3g} {name}"
