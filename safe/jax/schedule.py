"""A warmup and a decay, as an optax schedule."""

from collections.abc import Callable

import jax.numpy as jnp

from stepspec.safe.jax.operations import OPS
from stepspec.safe.shared.curve import Curve, Shape
from stepspec.safe.shared.operations import Tensor


def warmup_decay(
    peak: float,
    warmup_steps: int,
    decay_steps: int,
    *,
    stable_steps: int = 0,
    start: float = 0.0,
    end: float = 0.0,
    shape: Shape = "cosine",
    power: float = 1.0,
) -> Callable[[Tensor], Tensor]:
    """The rate, in float32, as a function of the number of earlier updates.

    `decay_steps` does not include the other phases, and any phase may be empty. The rate then stays at `end`.
    """
    curve = Curve(peak, warmup_steps, decay_steps, stable_steps, start, end, shape, power)
    return lambda step: curve.rate(OPS, lambda count: count.astype(jnp.float32), jnp.asarray(step, jnp.int32))
