"""The drop-in clipping and loss scale on a mesh."""

from dataclasses import replace

from stepspec.adapters import ClipConfig, Clipped, Tensor
from stepspec.adapters.safe.jax import clipping, loss_scale
from stepspec.adapters.sharding.jax import AXIS, sharded
from stepspec.safe import jax as safe


def along_the_axis(config: ClipConfig, grads: list[Tensor], weights: list[Tensor], mode: str) -> Clipped:
    return Clipped(*safe.clip_with_norm(grads, config.threshold, axis_name=AXIS))


SUBJECTS = [
    sharded(clipping.SUBJECTS[1]),
    sharded(replace(clipping.SUBJECTS[1], clip=along_the_axis), "map"),
    sharded(replace(loss_scale.SUBJECTS[0], dtypes=("float16", "float32"))),
]
