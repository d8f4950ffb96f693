"""The built-in targets, described without importing any of them."""

import os
from dataclasses import dataclass, field
from importlib.util import find_spec


@dataclass(frozen=True)
class Builtin:
    """`adapter` is the module in `stepspec.adapters` that has the `SUBJECTS`.

    `modules` must be importable, the library under test first; `install` is what pip needs for them.
    `distribution` gives the library's version, where its module has none and another name.
    `environment` is set before a worker imports it. With `own_loop` its users write the training loop, and so can put
    a drop-in into it; a trainer's users cannot.
    """

    adapter: str
    modules: tuple[str, ...]
    install: str
    distribution: str | None = None
    environment: dict[str, str] = field(default_factory=dict, hash=False)
    own_loop: bool = False


def keras_backend() -> str:
    """The backend that KERAS_BACKEND names, or else the first that is installed."""
    installed = (name for name in ("tensorflow", "jax", "torch") if find_spec(name))
    return os.environ.get("KERAS_BACKEND") or next(installed, "tensorflow")


def lightning_package() -> str:
    """The import name that STEPSPEC_LIGHTNING gives, or else `lightning` unless only the other is installed."""
    only_the_other = find_spec("pytorch_lightning") and not find_spec("lightning")
    return os.environ.get("STEPSPEC_LIGHTNING") or ("pytorch_lightning" if only_the_other else "lightning")


def builtin_targets() -> dict[str, Builtin]:
    backend, lightning = keras_backend(), lightning_package()
    return {
        "optax": Builtin("optax.target", ("optax", "jax", "jaxlib"), "optax", own_loop=True),
        "flax": Builtin("flax", ("flax", "jax", "jaxlib"), "flax", own_loop=True),
        "jmp": Builtin("jmp", ("jmp", "jax", "jaxlib"), "jmp jax", own_loop=True),
        "torch": Builtin("torch.target", ("torch",), "torch", own_loop=True),
        "tensorflow": Builtin("tensorflow.target", ("tensorflow",), "tensorflow"),
        "keras": Builtin("keras.target", ("keras", backend), f"keras {backend}", own_loop=True),
        "paddle": Builtin("paddle.target", ("paddle",), "paddlepaddle"),
        "lightning": Builtin("lightning.target", (lightning, "torch"), lightning.replace("_", "-")),
        "accelerate": Builtin("accelerate.target", ("accelerate", "torch"), "accelerate"),
        "transformers": Builtin("transformers.target", ("transformers", "torch"), "transformers torch accelerate"),
        "deepspeed": Builtin("deepspeed.target", ("deepspeed", "torch"), "deepspeed"),
        "megatron": Builtin("megatron.target", ("megatron.core", "torch"), "megatron-core"),
        "timm": Builtin("timm.target", ("timm", "torch"), "timm"),
        "gns-pytorch": Builtin("gns_pytorch", ("gns_pytorch", "torch"), "gns-pytorch"),
        "fairscale": Builtin("fairscale", ("fairscale", "torch"), "fairscale"),
        "adaptdl": Builtin(
            "adaptdl",
            ("adaptdl", "torch", "requests", "pkg_resources"),
            "adaptdl torch requests 'setuptools>=77.0.3,<81'",
        ),
        "safe-torch": Builtin("safe.torch.target", ("stepspec.safe", "torch"), "torch", distribution="stepspec"),
        "safe-jax": Builtin(
            "safe.jax.target", ("stepspec.safe", "optax", "jax", "jaxlib"), "optax", distribution="stepspec"
        ),
        "safe-tensorflow": Builtin(
            "safe.tensorflow.target",
            ("stepspec.safe", "tensorflow", "keras"),
            "tensorflow",
            distribution="stepspec",
            environment={"KERAS_BACKEND": "tensorflow"},
        ),
    }
