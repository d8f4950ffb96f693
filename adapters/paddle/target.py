"""All of Paddle's subjects."""

from stepspec.adapters.paddle import clipping, loss_scale, schedule, training

SUBJECTS = [*clipping.SUBJECTS, *loss_scale.SUBJECTS, *schedule.SUBJECTS, *training.SUBJECTS]
