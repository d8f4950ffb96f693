"""Unscaling and checking for an overflow; or the scaler's whole step, where its adapter offers no less."""

import numpy as np
import pytest

from bench import TWO_PASSES, Floor
from stepspec.adapters import ScalerConfig
from stepspec.reference.loss_scale import unscale
from workloads import gradient, size_in_bytes


@pytest.mark.subjects("loss-scale", where=lambda subject: not subject.tracks_only)
def test_unscale(workload, bench):
    subject, host = bench.entrant.subject, gradient(workload, bench.dtype)
    if bench.entrant.mode.name in ("foreach", "fused") and len(subject.modes) > 1:
        pytest.skip("the mode is the optimizer's, which is not timed")
    if (config := subject.domain.fit(ScalerConfig(1024.0))) is None:
        pytest.skip("its domain has no scale near 1024")
    weights = bench.put(np.zeros(leaf.shape, "float64" if bench.dtype == "float64" else "float32") for leaf in host)
    scaler, grads = subject.build(config, weights, bench.entrant.mode.name), bench.put(host)
    common = {
        "prepare": lambda: bench.kernels.copy(grads),
        "floor": Floor(TWO_PASSES, bench.kernels.read_and_scale),
        "moved_bytes": 2 * size_in_bytes(host),
    }
    if hasattr(scaler, "unscale"):
        expected = unscale(host, config.initial_scale)
        measurement = bench.measure(
            "unscale and check",
            workload.name,
            scaler.unscale,
            lambda result: bench.departure(result[0], expected),
            stock=bench.stock and bench.stock.subject.build(config, weights, bench.stock.mode.name).unscale,
            **common,
        )
    else:
        expected = [-leaf for leaf in host]
        measurement = bench.measure(
            "a scaler's whole step",
            workload.name,
            scaler.step,
            lambda stepped: bench.departure(stepped.weights, expected),
            **common,
        )
    bench.record(measurement)
