"""The interface of an adapter for an estimator of the gradient noise scale."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from stepspec.adapters.subjects.base import Subject, Tensor
from stepspec.reference.parameters import NoiseConfig, NoiseStatus, NoiseVariant


class MicroBatch(NamedTuple):
    """One micro-batch, as a `NoiseScaleSubject` is given it.

    Args:
        grads: Its mean gradient, unscaled and unclipped, as a list of leaves. It may hold NaN or infinity.
        size: Its number of examples, which may be 0. Always 1 unless the subject has `takes_sizes`.

    Example:
        >>> window = [MicroBatch([np.array([4.0])], size=1), MicroBatch([np.array([0.0])], size=3)]
        >>> sum(batch.size * batch.grads[0] for batch in window) / sum(batch.size for batch in window)
        array([1.])
    """

    grads: list[Tensor]
    size: int = 1


class Reading(NamedTuple):
    """What an estimator of the noise scale reports after a window. Leave None whatever the library does not report.

    To say that there is no estimate, give a scale of None or NaN, or a status other than "ok".

    Args:
        scale: The noise scale, `noise / signal`, in examples.
        signal: The estimated squared norm of the true gradient.
        noise: The estimated trace of the per-example covariance.
        status: "ok"; "unresolved" if the signal is lost in the noise; "degenerate" if both are zero; "insufficient"
            for fewer than two micro-batches; or "nonfinite" after a NaN or an infinity.

    Example:
        >>> Reading(signal=2.0, noise=4.0)  # from a library that reports only the two terms
        Reading(scale=None, signal=2.0, noise=4.0, status=None)
    """

    scale: Tensor = None
    signal: Tensor = None
    noise: Tensor = None
    status: NoiseStatus | None = None


@dataclass(frozen=True)
class NoiseScaleSubject(Subject):
    """An estimator of the gradient noise scale. For one with no smoothing, `noise_scale_function` is shorter.

    See `Subject` for the shared arguments. By default the domain is empty, which means no smoothing and one replica.

    Args:
        measure: Called once for each case as `measure(config, windows, mode)`, and yields one `Reading` after each
            window. `config` is a `NoiseConfig`. `windows` has a list of `MicroBatch` for each update, in which item `i`
            belongs to replica `i % config.replicas`. `mode` is the name of the `Mode`.
        variant: Its conventions, such as how its smoothing starts.
        takes_sizes: It can be told each micro-batch's size. Otherwise every size is 1.

    Example:
        >>> def measure(config, windows, mode):
        ...     for window in windows:
        ...         rows = np.array([np.concatenate(batch.grads, axis=None) for batch in window], np.float64)
        ...         if len(rows) < 2:
        ...             yield Reading(status="insufficient")
        ...             continue
        ...         noise = float(rows.var(axis=0, ddof=1).sum())
        ...         yield Reading(signal=float(np.sum(rows.mean(axis=0) ** 2)) - noise / len(rows), noise=noise)
        >>> subject = NoiseScaleSubject("my.measure", measure, dtypes=("float32",))
        >>> window = [MicroBatch([np.float32([1])]), MicroBatch([np.float32([3])])]
        >>> list(subject.measure(NoiseConfig(), [window], "eager"))
        [Reading(scale=None, signal=3.0, noise=2.0, status=None)]
    """

    area = "noise-scale"
    config_type = NoiseConfig

    measure: Callable[[NoiseConfig, list[list[MicroBatch]], str], Iterable[Reading]]
    variant: NoiseVariant = field(default_factory=NoiseVariant)
    takes_sizes: bool = False
