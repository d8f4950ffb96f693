"""All of TensorFlow's subjects."""

from stepspec.adapters.tensorflow import clipping, loss_scale, schedule

SUBJECTS = [*clipping.SUBJECTS, *loss_scale.SUBJECTS, *schedule.SUBJECTS]
