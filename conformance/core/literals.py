"""Python source for numbers and arrays, in a script that has imported NumPy."""

import math
from typing import Any

import numpy as np

from stepspec.adapters import Framework
from stepspec.conformance.core.large_cases import Layout
from stepspec.conformance.core.mismatch import literal
from stepspec.reference.formats import Array, DType

# Longer arrays are written as the expression that makes them.
LONGEST_LITERAL = 16


def list_literal(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(list_literal, value))}]"
    return literal(value) if isinstance(value, float) else repr(value)


def array_literal(array: Array) -> str:
    return list_literal(array.astype(np.float64).tolist())


def with_element(values: str, shape: tuple[int, ...], flat_index: int, value: float) -> str:
    """The source of an array, with one element replaced."""
    size = math.prod(shape)
    return f"np.where(np.arange({size}).reshape({shape}) == {flat_index % size}, {list_literal(value)}, {values})"


def split_source(framework: Framework, vector: str, layout: Layout, dtype: DType) -> str:
    """The source of a vector, cut into a list of the framework's arrays."""
    return f"[{framework.array_source('leaf', dtype)} for leaf in np.split({vector}, {layout.cuts})]"
