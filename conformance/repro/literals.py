"""Python source for numbers and arrays, in a script that has imported NumPy."""

from typing import Any

import numpy as np

from stepspec.conformance.mismatch import literal
from stepspec.reference.formats import Array

# Longer arrays are written as the expression that makes them.
LONGEST_LITERAL = 16


def list_literal(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(list_literal, value))}]"
    return literal(value) if isinstance(value, float) else repr(value)


def array_literal(array: Array) -> str:
    return list_literal(array.astype(np.float64).tolist())
