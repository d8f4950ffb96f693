"""All of Keras's subjects."""

from stepspec.adapters.keras import clipping, loss_scale, schedule

SUBJECTS = [*clipping.SUBJECTS, *loss_scale.SUBJECTS, *schedule.SUBJECTS]
