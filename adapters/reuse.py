"""Keeps compiled functions between cases."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Built = TypeVar("Built")


def reuse(build: Callable[Arguments, Built]) -> Callable[Arguments, Built]:
    """Cache a function's results between cases, so that an adapter compiles once for each configuration.

    The key is the `repr` of the arguments. So, unlike with `functools.cache`, 1 and 1.0 are different keys, and an
    argument need not be hashable. The 256 results that were used last are kept.

    Args:
        build: The function to decorate. What it returns is shared between cases, so it must hold no state.

    Example:
        >>> @reuse
        ... def compiled(threshold):
        ...     return lambda grad: np.clip(grad, -threshold, threshold)
        >>> compiled(1.0) is compiled(1.0), compiled(1.0) is compiled(1)
        (True, False)
    """

    @lru_cache(maxsize=256)
    def slot(_key: str) -> list[Built]:
        return []

    @wraps(build)
    def cached(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Built:
        built = slot(repr((args, kwargs)))
        if not built:
            built.append(build(*args, **kwargs))
        return built[0]

    return cached
