"""Goes through large gradients a block at a time, so that float64 copies stay small. No result depends on the cores."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from stepspec.reference.formats import Array

Block = TypeVar("Block")
Done = TypeVar("Done")

BLOCK = 2**19
# The longest dot product that BLAS leaves to one thread.
LONG = 2**13
_MOST_THREADS = 8
_BLOCKS_IN_HAND = 32


def blocks(arrays: Iterable[Array]) -> Iterator[list[Array]]:
    """Flat pieces of the arrays, with `BLOCK` elements in each list but the last. A contiguous array gives views."""
    pieces: list[Array] = []
    room = BLOCK
    for array in arrays:
        flat, start = array.reshape(-1) if array.flags.c_contiguous else array.flat, 0
        while array.size - start > room:
            yield [*pieces, flat[start : start + room]]
            pieces, start, room = [], start + room, BLOCK
        pieces.append(flat[start:])
        room -= array.size - start
    yield pieces


def in_parallel(function: Callable[[Block], Done], items: Iterable[Block]) -> list[Done]:
    """`map`, on threads if there is more than one item. NumPy lets go of the interpreter while it works."""
    waiting = iter(items)
    batch = list(itertools.islice(waiting, _BLOCKS_IN_HAND))
    if len(batch) <= 1:
        return list(map(function, batch))
    done: list[Done] = []
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as threads:
        while batch:
            done += threads.map(function, batch)
            batch = list(itertools.islice(waiting, _BLOCKS_IN_HAND))
    return done


def plain_sum_of_squares(values: Array) -> float:
    """For a float64 vector whose squares neither overflow nor underflow."""
    rows, rest = np.split(values, [values.size - values.size % LONG])
    with np.errstate(invalid="ignore"):
        return float(np.sum(rows.reshape(-1, 1, LONG) @ rows.reshape(-1, LONG, 1)) + rest @ rest)
