"""One benchmark's figures, as reports hold them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Measurement:
    """The timing of one operation of one subject.

    `seconds` is the fastest of `rounds` calls after the first, which compiles and takes `first_seconds`.
    `floor_seconds` is the same for `floor`, timed between those calls. `moved_bytes` is the least memory traffic that
    the operation needs, and `peak_bytes` the most memory that one call added. `error` is the largest relative
    difference from the reference, and `agrees` says whether that is acceptable.
    """

    target: str
    subject: str
    operation: str
    workload: str
    dtype: str
    mode: str
    device: str
    seconds: float
    first_seconds: float
    rounds: int
    error: float
    agrees: bool
    floor: str = ""
    floor_seconds: float | None = None
    moved_bytes: int | None = None
    peak_bytes: int | None = None

    def __post_init__(self) -> None:
        for name in ("seconds", "floor_seconds"):
            if (value := getattr(self, name)) is not None and not 1e-12 < value < 1e12:
                raise ValueError(f"{name} must be a time above zero, not {value!r}")

    @property
    def ratio(self) -> float | None:
        return None if self.floor_seconds is None else self.seconds / self.floor_seconds

    @property
    def gigabytes_per_second(self) -> float | None:
        return None if self.moved_bytes is None else self.moved_bytes / self.seconds / 1e9
