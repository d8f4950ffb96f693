"""All of Paddle's subjects."""

from stepspec.adapters.paddle import clipping, loss_scale, schedule

SUBJECTS = [*clipping.SUBJECTS, *loss_scale.SUBJECTS, *schedule.SUBJECTS]
