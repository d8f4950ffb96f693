"""All of Keras's subjects."""

from stepspec.adapters.keras import clipping, loss_scale, schedule, training

SUBJECTS = [*clipping.SUBJECTS, *loss_scale.SUBJECTS, *schedule.SUBJECTS, *training.SUBJECTS]
