"""One window of accumulation, and the trade between the size of a micro-batch and their number."""

from dataclasses import replace

import numpy as np
import pytest

from bench import PLAIN, WINDOW, Floor, require_streaming, take
from kernels import Kernels
from stepspec.adapters import Batch, StepConfig
from stepspec.reference.accumulation import big_batch
from stepspec.reference.step import feed, initial_state
from workloads import gradient, size_in_bytes

BATCH, WIDTH = 4096, 512


@pytest.mark.subjects("accumulation")
def test_accumulation(workload, bench):
    subject, mode = bench.entrant.subject, bench.entrant.mode.name
    config = subject.domain.fit(StepConfig(accumulate=WINDOW))
    if len(workload.shapes) >= 200:
        pytest.skip("a loop has two leaves")
    if config is None or config.accumulate != WINDOW or config.clip_norm is not None:
        pytest.skip(f"its domain has no plain window of {WINDOW}")
    workload = workload.in_two_leaves()
    samples = [gradient(workload, bench.dtype, sample) for sample in range(2)]
    window = list(map(bench.put, samples)) * (WINDOW // 2)
    batches = list(map(Batch, window)) * (bench.rounds + 2)
    loop = iter(subject.train(config, bench.put(map(np.zeros_like, samples[0])), batches, mode))

    def error_of(progress):
        # Each weight is updated apart from the others, so a stretch from both ends of each leaf shows the whole.
        def ends(leaves):
            return [np.concatenate([leaf[:50_000], leaf[-50_000:]]) for leaf in leaves]

        state = initial_state(ends(map(np.zeros_like, samples[0])))
        for sample in samples * (WINDOW // 2):
            state = feed(state, ends(sample), config, subject.variant)
        return bench.departure(bench.put(ends(map(subject.framework.to_numpy, progress.weights))), state.weights)

    measurement = bench.measure(
        "a window of accumulation, with its backward passes and the update",
        workload.name,
        lambda _: take(loop, WINDOW),
        error_of,
        floor=Floor(PLAIN, lambda _: bench.kernels.accumulate(window)),
        moved_bytes=(3 * WINDOW + 1) * size_in_bytes(samples[0]),
    )
    bench.record(require_streaming(measurement))


@pytest.mark.subjects("accumulation", one_for_each_framework=True)
@pytest.mark.parametrize("size", [16, 64, 256, 1024, BATCH])
def test_micro_batch_size(bench, size):
    if type(bench.kernels).mean_gradient is Kernels.mean_gradient or bench.dtype != "float32":
        pytest.skip("the model is written in float32, for PyTorch, JAX and TensorFlow")
    random = np.random.default_rng(0)
    first, second, inputs = (random.standard_normal((rows, WIDTH), np.float32) / 32 for rows in (WIDTH, WIDTH, BATCH))
    weights, whole, pieces = bench.put([first, second]), bench.put([inputs]), np.split(inputs, BATCH // size)
    micro_batches = bench.put(pieces)

    def exact_gradient(x):
        hidden = np.tanh(x.astype(np.float64) @ first)
        output = hidden @ second / len(x)
        return [x.T @ (output @ second.T * (1 - hidden**2)), hidden.T @ output]

    measurement = bench.measure(
        "micro-batch size",
        f"a batch of {BATCH} through two layers of {WIDTH}",
        lambda _: bench.kernels.mean_gradient(weights, micro_batches),
        lambda grads: bench.departure(grads, big_batch(list(map(exact_gradient, np.split(inputs, 2))))),
        floor=Floor("the whole batch at once", lambda _: bench.kernels.mean_gradient(weights, whole)),
    )
    framework = type(bench.kernels.framework).__name__.lower()
    bench.record(replace(measurement, target=framework, subject=f"{BATCH // size} of {size}", mode=framework))
