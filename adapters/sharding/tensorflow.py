"""Runs a TensorFlow subject under `MirroredStrategy`. Importing this splits the CPU into logical devices."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from stepspec.adapters import ClipConfig, Clipped, Mode, ScalerConfig, Stepped, Subject, Tensor, Unsupported, reuse
from stepspec.adapters.sharding.layouts import sharded_copy, stretch


def split_the_cpu() -> bool:
    """It can be done only before TensorFlow's first operation."""
    parts = [tf.config.LogicalDeviceConfiguration()] * int(os.environ.get("STEPSPEC_RANKS", 2))
    try:
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
    except RuntimeError:
        return False
    return True


CPU_IS_SPLIT = split_the_cpu()


def sharded(subject: Subject, layout: str = "mirrored", effort: float = 0.05) -> Any:
    """A copy of a clipper or a loss scaler that runs in the scope of a `MirroredStrategy`.

    Its adapter is given the whole gradient. It makes its variables there, and calls `on_replicas` for each step.
    """
    entries = {"clip": lambda clip: partial(clip_mirrored, clip), "build": lambda build: partial(Mirrored, build)}
    mode = Mode("tensorflow-sharded", compiled=True, effort=effort)
    return sharded_copy(subject, layout, {"mirrored": ("split",)}, entries, mode)


@reuse
def strategy_for(several: bool) -> Any:
    kind = tf.DeviceSpec.from_string(tf.zeros(()).device).device_type
    devices = [device.name for device in tf.config.list_logical_devices(kind)]
    if kind == "TPU" or (several and len(devices) < 2):
        early = kind == "CPU" and not CPU_IS_SPLIT
        raise Unsupported(f"MirroredStrategy needs two {kind}s" + "; TensorFlow had started before the split" * early)
    across = tf.distribute.ReductionToOneDevice() if kind == "CPU" else None
    return tf.distribute.MirroredStrategy(devices if several else devices[:1], across)


def on_replicas(step: Callable[[list[Tensor]], Any]) -> Callable[[list[Tensor]], Any]:
    """A graph that calls `step` on each replica of the strategy in scope, with gradients that add up to its own."""
    strategy = tf.distribute.get_strategy()
    replicas = strategy.num_replicas_in_sync

    def on_one(grads: list[Tensor]) -> Any:
        rank = tf.distribute.get_replica_context().replica_id_in_sync_group
        masks = [tf.stack([stretch(grad.shape, each, replicas) for each in range(replicas)])[rank] for grad in grads]
        return step([tf.where(mask, grad, tf.zeros_like(grad)) for mask, grad in zip(masks, grads, strict=True)])

    return tf.function(lambda grads: strategy.run(on_one, (grads,)), autograph=False)  # type: ignore[no-any-return]


def seen_from(rank: int, value: Any) -> Any:
    """A replica's own copy of a mirrored variable."""
    return (
        None
        if value is None
        else tf.constant(tf.distribute.get_strategy().experimental_local_results(value)[rank].numpy())
    )


def clip_mirrored(
    clip: Callable[..., Clipped], config: ClipConfig, grads: list[Tensor], weights: list[Tensor], mode: str
) -> Clipped:
    with strategy_for(bool(config.placements)).scope():
        clipped = clip(config, grads, weights, mode)
        return Clipped([seen_from(config.rank, grad) for grad in clipped.grads], seen_from(config.rank, clipped.norm))


class Mirrored:
    def __init__(self, build: Callable[..., Any], config: ScalerConfig, weights: list[Tensor], mode: str):
        self.strategy, self.seen = strategy_for(bool(config.placements)), partial(seen_from, config.rank)
        with self.strategy.scope():
            self.scaler = build(config, weights, mode)

    def step(self, grads: list[Tensor]) -> Stepped:
        with self.strategy.scope():
            weights, scale, skipped = self.scaler.step(grads)
            return Stepped(list(map(self.seen, weights)), self.seen(scale), self.seen(skipped))
