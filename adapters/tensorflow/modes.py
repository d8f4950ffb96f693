"""The three ways in which TensorFlow code is run."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from stepspec.adapters import Mode


def modes(eager_effort: float, compiled_effort: float) -> tuple[Mode, ...]:
    return (
        Mode("eager", effort=eager_effort),
        Mode("function", compiled=True, effort=compiled_effort),
        Mode("xla", compiled=True, effort=compiled_effort),
    )


def in_mode(function: Callable[..., Any], mode: str) -> Any:
    return function if mode == "eager" else tf.function(function, autograph=False, jit_compile=mode == "xla")
