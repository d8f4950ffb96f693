"""All of optax's subjects."""

from stepspec.adapters.optax import clipping, schedule, training

SUBJECTS = [*clipping.SUBJECTS, *schedule.SUBJECTS, *training.SUBJECTS]
