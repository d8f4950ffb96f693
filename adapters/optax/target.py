"""All of optax's subjects."""

from stepspec.adapters.optax import clipping, schedule

SUBJECTS = [*clipping.SUBJECTS, *schedule.SUBJECTS]
