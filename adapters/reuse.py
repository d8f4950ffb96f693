"""Keeps compiled functions between cases."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Built = TypeVar("Built")


def reuse(build: Callable[Arguments, Built]) -> Callable[Arguments, Built]:
    """Cache what `build` returns, which must hold no state. Unlike `functools.cache`, it tells 1 from 1.0."""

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
