"""Processes large gradients in blocks, so that float64 copies stay small. No result depends on the number of cores."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from stepspec.reference.formats import Array

Block = TypeVar("Block")
Done = TypeVar("Done")

# The number of elements in a block.
BLOCK = 2**19
# The longest dot product that BLAS runs on one thread. A longer one rounds differently with the number of cores.
LONG = 2**13
_MAX_THREADS = 8
_MAX_PENDING_BLOCKS = 32


def blocks(arrays: Iterable[Array]) -> Iterator[list[Array]]:
    """Cut arrays into blocks of `BLOCK` elements. The last block may be shorter.

    Args:
        arrays: Arrays of any shape, read in row-major order.

    Yields:
        Each block, as a list of 1-D pieces. The pieces of a contiguous array are views of it.

    Example:
        >>> [[piece.size for piece in block] for block in blocks([np.zeros(3), np.zeros(2**19)])]
        [[3, 524285], [3]]
    """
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
    """Return `list(map(function, items))`, computed on threads if there is more than one item.

    Args:
        function: Called on each item. Threads help only if it releases the GIL, as NumPy does.
        items: Consumed a few at a time, so that a generator of large items is never held whole.

    Example:
        >>> in_parallel(sum, [[1, 2], [3, 4]])
        [3, 7]
    """
    waiting = iter(items)
    batch = list(itertools.islice(waiting, _MAX_PENDING_BLOCKS))
    if len(batch) <= 1:
        return list(map(function, batch))
    done: list[Done] = []
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as threads:
        while batch:
            done += threads.map(function, batch)
            batch = list(itertools.islice(waiting, _MAX_PENDING_BLOCKS))
    return done


def plain_sum_of_squares(values: Array) -> float:
    """Return the sum of squares, with no guard against overflow or underflow.

    Args:
        values: A float64 vector whose squares are all within float64's range.

    Example:
        >>> plain_sum_of_squares(np.array([3.0, 4.0]))
        25.0
    """
    rows, rest = np.split(values, [values.size - values.size % LONG])
    with np.errstate(invalid="ignore"):
        return float(np.sum(rows.reshape(-1, 1, LONG) @ rows.reshape(-1, LONG, 1)) + rest @ rest)
