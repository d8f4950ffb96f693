"""The reference's clipping, beside PyTorch's on the same gradients."""

import math
from dataclasses import replace

import numpy as np
import pytest

from bench import Floor
from stepspec.adapters import ClipConfig
from stepspec.reference.clipping import clip_by_global_norm
from workloads import gradient, size_in_bytes


@pytest.mark.subjects(
    "clipping", where=lambda subject: subject.name == "torch.nn.utils.clip_grad_norm_", one_for_each_framework=True
)
def test_reference(workload, bench):
    if bench.kernels.device != "cpu":
        pytest.skip("the reference runs on the cpu")
    host, clip = gradient(workload, bench.dtype), bench.entrant.subject.clip
    grads, weights = bench.put(host), bench.put(map(np.zeros_like, host))
    norm = math.sqrt(math.fsum(np.square(leaf, dtype=np.float64).sum() for leaf in host))
    measurement = bench.measure(
        "the reference's clipping",
        workload.name,
        lambda _: clip_by_global_norm(host, 1.0),
        lambda clipped: bench.departure(clipped, (leaf.astype(np.float64) / norm for leaf in host)),
        prepare=lambda: bench.kernels.copy(grads),
        floor=Floor("PyTorch's clip_grad_norm_, in place", lambda fresh: clip(ClipConfig(), fresh, weights, "foreach")),
        moved_bytes=3 * size_in_bytes(host),
    )
    name = "stepspec.reference.clipping.clip_by_global_norm"
    bench.record(replace(measurement, target="stepspec", subject=name, mode="numpy"))
