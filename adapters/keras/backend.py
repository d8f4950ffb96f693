"""Runs a Keras optimizer as `fit` does on the backend in use."""

from typing import Any

import keras

from stepspec.adapters import JAX, TENSORFLOW, TORCH, Mode, Tensor

BACKEND: str = keras.backend.backend()
_SUPPORTED = {"tensorflow": (TENSORFLOW, ("function", "xla")), "jax": (JAX, ("jit",)), "torch": (TORCH, ())}
if BACKEND not in _SUPPORTED:
    raise ImportError(f"Keras trains on {', '.join(_SUPPORTED)}, and KERAS_BACKEND is {BACKEND}")
FRAMEWORK, _COMPILERS = _SUPPORTED[BACKEND]


def modes(eager_effort: float, compiled_effort: float) -> tuple[Mode, ...]:
    compiled = (Mode(f"{BACKEND}-{compiler}", compiled=True, effort=compiled_effort) for compiler in _COMPILERS)
    return (Mode(f"{BACKEND}-eager", effort=eager_effort), *compiled)


def stepper(optimizer: Any, variables: list[Any], mode: str) -> Any:
    """Return a function that applies a list of gradients to `variables`."""
    optimizer.build(variables)
    if mode.startswith("jax"):
        import jax

        apply = (
            jax.jit(optimizer.stateless_apply) if mode == "jax-jit" else jax.disable_jit()(optimizer.stateless_apply)
        )

        def step(grads: list[Tensor]) -> None:
            weights, state = apply([v.value for v in optimizer.variables], grads, [v.value for v in variables])
            for variable, value in zip(variables + optimizer.variables, weights + state, strict=True):
                variable.assign(value)

        return step
    return compiled(lambda grads: optimizer.apply(grads, variables), mode)


def compiled(function: Any, mode: str) -> Any:
    if mode.endswith("eager"):
        return function
    if mode == "jax-jit":
        import jax

        return jax.jit(function)
    import tensorflow as tf

    return tf.function(function, autograph=False, jit_compile="xla" in mode)


class Resumable:
    """Saves and loads `optimizer` as a `.keras` file does: by its config and its variables."""

    optimizer: Any

    def save(self) -> Any:
        return keras.optimizers.serialize(self.optimizer), [v.numpy() for v in self.optimizer.variables]

    def load(self, saved: Any) -> None:
        self.start(keras.optimizers.deserialize(saved[0]))
        self.optimizer.load_own_variables({str(index): value for index, value in enumerate(saved[1])})

    def start(self, optimizer: Any) -> None:
        self.optimizer, self.apply = optimizer, self.compile(optimizer)

    compile: Any
