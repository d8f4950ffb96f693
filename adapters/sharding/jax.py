"""Runs a JAX subject on arrays that are sharded over a mesh. On a CPU its devices are forced host devices."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from stepspec.adapters import ClipConfig, Clipped, Mode, ScalerConfig, Stepped, Subject, Tensor, Unsupported, reuse
from stepspec.adapters.sharding.layouts import placement_of, sharded_copy
from stepspec.reference.parameters import Placement

AXIS = "ranks"
LAYOUTS: dict[str, tuple[Placement, ...]] = {"jit": ("split", "replicated"), "map": ("split",)}


def sharded(subject: Subject, layout: str = "jit", effort: float = 0.15) -> Any:
    """A copy of a clipper or a loss scaler that runs on a mesh.

    Under the layout "jit" its adapter is given sharded arrays, in a mode whose name ends in "jit". Under "map" a
    clipper's is called inside `shard_map` on each device's rows, along the axis named "ranks".
    """
    entries: dict[str, Any] = {"clip": lambda clip: partial(clip_sharded if layout == "jit" else clip_mapped, clip)}
    if layout == "jit":
        entries["build"] = lambda build: partial(OnEveryDevice, build)
    mode = Mode(f"sharded-{layout}", compiled=True, effort=effort)
    return sharded_copy(subject, layout, LAYOUTS, entries, mode, environment=(*subject.environment, "XLA_FLAGS"))


def mesh_of(several: object, most: int | None = None) -> Any:
    """Of every device, or else of just `most`."""
    first = next(iter(jnp.zeros(()).devices()))
    devices = jax.local_devices(backend=first.platform) if several else [first]
    if several and len(devices) < (needed := most or 2):
        flag = f"--xla_force_host_platform_device_count={needed}"
        raise Unsupported(f"JAX has fewer than {needed} devices; on a CPU, set XLA_FLAGS={flag}")
    return Mesh(np.array(devices[:most]), (AXIS,))


def spread(placements: Sequence[str], leaves: list[Tensor]) -> list[Tensor]:
    """An array cannot be uneven, so a leaf is split along its first axis that divides, and else replicated."""
    mesh, placed = mesh_of(placements), []
    for index, leaf in enumerate(leaves):
        even = [axis for axis, length in enumerate(leaf.shape) if length % mesh.size == 0]
        axes = [*[None] * even[0], AXIS] if even and placement_of(placements, index) == "split" else []
        placed.append(jax.device_put(leaf, NamedSharding(mesh, PartitionSpec(*axes))))
    return placed


def seen_from(rank: int, value: Any) -> Any:
    if not isinstance(value, jax.Array):
        return value
    return jax.device_put(np.asarray(value.addressable_shards[rank].data if value.is_fully_replicated else value))


def clip_sharded(
    clip: Callable[..., Clipped], config: ClipConfig, grads: list[Tensor], weights: list[Tensor], mode: str
) -> Clipped:
    clipped = clip(config, spread(config.placements, grads), spread(config.placements, weights), mode)
    return Clipped([seen_from(config.rank, grad) for grad in clipped.grads], seen_from(config.rank, clipped.norm))


def mapped(function: Callable[..., Any], mesh: Any) -> Any:
    """Every argument and result is split along its first axis."""
    if not hasattr(jax, "shard_map"):
        raise Unsupported("this release has no jax.shard_map")
    return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=PartitionSpec(AXIS), out_specs=PartitionSpec(AXIS)))


@reuse
def mapped_clipper(clip: Callable[..., Clipped], config: ClipConfig, mode: str) -> Any:
    def on_a_device(grads: list[Tensor], weights: list[Tensor]) -> Any:
        clipped = clip(config, grads, weights, mode)
        return list(clipped.grads), None if clipped.norm is None else clipped.norm[None]

    return mapped(on_a_device, mesh_of(config.placements))


def clip_mapped(
    clip: Callable[..., Clipped], config: ClipConfig, grads: list[Tensor], weights: list[Tensor], mode: str
) -> Clipped:
    """Rows of zeros fill the uneven shards up, and are cut off again."""
    size = mesh_of(config.placements).size

    def padded(leaves: list[Tensor]) -> list[Any]:
        return [np.pad(np.asarray(leaf), [(0, -len(leaf) % size), *[(0, 0)] * (leaf.ndim - 1)]) for leaf in leaves]

    results, norms = jax.device_get(mapped_clipper(clip, config, mode)(padded(grads), padded(weights)))
    whole = [jax.device_put(result[: len(grad)]) for result, grad in zip(results, grads, strict=True)]
    return Clipped(whole, None if norms is None else norms[config.rank])


class OnEveryDevice:
    def __init__(self, build: Callable[..., Any], config: ScalerConfig, weights: list[Tensor], mode: str):
        self.spread, self.seen = partial(spread, config.placements), partial(seen_from, config.rank)
        self.scaler = build(config, self.spread(weights), mode)

    def step(self, grads: list[Tensor]) -> Stepped:
        weights, scale, skipped = self.scaler.step(self.spread(grads))
        return Stepped(list(map(self.seen, weights)), self.seen(scale), self.seen(skipped))
