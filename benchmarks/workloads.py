"""Gradients shaped like real models'."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from stepspec.reference.formats import Array, DType, format_of

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Workload:
    name: str
    shapes: tuple[Shape, ...]

    def in_two_leaves(self) -> "Workload":
        """As many values, for the training loops, whose interface has two leaves."""
        size = sum(int(np.prod(shape)) for shape in self.shapes)
        return Workload(f"{self.name}, in two leaves", ((size // 2,), (size - size // 2,)))


def _gpt2(width: int = 768) -> tuple[Shape, ...]:
    norm = [(width,), (width,)]
    attention = [(width, 3 * width), (3 * width,), (width, width), (width,)]
    feed_forward = [(width, 4 * width), (4 * width,), (4 * width, width), (width,)]
    return (50257, width), (1024, width), *[*norm, *attention, *norm, *feed_forward] * 12, *norm


def _small(count: int) -> tuple[Shape, ...]:
    """Like the adapters of a fine-tuned model: low-rank pairs, biases and gains."""
    return ((8, 256), (256, 8), (256,), (64,)) * (count // 4)


WORKLOADS = {
    each.name: each
    for each in (
        Workload("gpt2", _gpt2()),
        Workload("gpt2-tenth", tuple((round(rows / 10), *rest) for rows, *rest in _gpt2())),
        Workload("small-leaves", _small(2000)),
        Workload("small-leaves-tenth", _small(200)),
    )
}


@lru_cache(maxsize=2)
def gradient(workload: Workload, dtype: DType, sample: int = 0) -> list[Array]:
    """A mean of 0.01 with noise of as much, so that its norm is above 1 and its noise scale can be resolved."""
    random = np.random.default_rng(sample)
    leaves = ((random.standard_normal(shape, np.float32) + 1) / 100 for shape in workload.shapes)
    return [leaf.astype(format_of(dtype).numpy, copy=False) for leaf in leaves]


def size_in_bytes(leaves: list[Array]) -> int:
    return sum(leaf.nbytes for leaf in leaves)
