"""All the subjects of `stepspec.safe.jax`."""

from stepspec.adapters.safe.jax import clipping, loss_scale, noise_scale, schedule, sharded, training

SUBJECTS = [
    *clipping.SUBJECTS,
    *loss_scale.SUBJECTS,
    *schedule.SUBJECTS,
    *noise_scale.SUBJECTS,
    *training.SUBJECTS,
    *sharded.SUBJECTS,
]
