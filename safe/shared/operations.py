"""The few operations whose names differ between the frameworks."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

Tensor: TypeAlias = Any


class Operations(NamedTuple):
    """One framework's functions. Like NumPy's of the same names, each accepts Python numbers as well as tensors."""

    where: Callable[[Tensor, Any, Any], Tensor]
    clip: Callable[[Tensor, Any, Any], Tensor]
    isfinite: Callable[[Tensor], Tensor]
    sqrt: Callable[[Tensor], Tensor]
    sin: Callable[[Tensor], Tensor]
