"""The few operations that the frameworks spell differently."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

Tensor: TypeAlias = Any


class Operations(NamedTuple):
    """Each takes Python numbers beside tensors, as NumPy's function of that name does."""

    where: Callable[[Tensor, Any, Any], Tensor]
    clip: Callable[[Tensor, Any, Any], Tensor]
    isfinite: Callable[[Tensor], Tensor]
    sqrt: Callable[[Tensor], Tensor]
    sin: Callable[[Tensor], Tensor]
