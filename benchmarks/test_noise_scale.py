"""One window of a noise-scale estimate."""

from functools import lru_cache

import numpy as np
import pytest

from bench import PLAIN, WINDOW, Floor, require_streaming
from stepspec.adapters import MicroBatch, NoiseConfig, Reading
from stepspec.reference.noise_scale import estimate
from workloads import gradient, size_in_bytes


@lru_cache(maxsize=1)
def expected_terms(workload, dtype):
    """Both terms are sums over the elements, so they are taken a leaf at a time."""
    pairs = zip(gradient(workload, dtype, 0), gradient(workload, dtype, 1), strict=True)
    estimates = [estimate([[first], [second]] * (WINDOW // 2)) for first, second in pairs]
    signal, noise = sum(each.signal for each in estimates), sum(each.noise for each in estimates)
    return {"signal": signal, "noise": noise, "scale": noise / signal}


@pytest.mark.subjects("noise-scale")
def test_noise_scale(workload, bench):
    subject = bench.entrant.subject
    if (config := subject.domain.fit(NoiseConfig())) is None or config.replicas > 1:
        pytest.skip("its domain has no single replica")
    # As vectors, which is all that the rules give an estimator.
    window = [bench.put(map(np.ravel, gradient(workload, bench.dtype, sample))) for sample in range(2)] * (WINDOW // 2)
    windows = [list(map(MicroBatch, window))] * (bench.rounds + 2)
    readings = iter(subject.measure(config, windows, bench.entrant.mode.name))

    def error_of(reading):
        terms = [(getattr(reading, name), right) for name, right in expected_terms(workload, bench.dtype).items()]
        return float(np.max([abs(float(term) / right - 1) for term, right in terms if term is not None]))

    measurement = bench.measure(
        "a window of the noise scale",
        workload.name,
        lambda _: next(readings)[:3],
        lambda terms: error_of(Reading(*terms)),
        floor=Floor(PLAIN, lambda _: bench.kernels.accumulate(window)),
        moved_bytes=(4 * WINDOW + 2) * size_in_bytes(gradient(workload, bench.dtype)),
        # The noise is a difference of terms about six times its size.
        tolerance=12 * bench.tolerance,
    )
    bench.record(require_streaming(measurement))
