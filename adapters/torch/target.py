"""All of PyTorch's subjects."""

from stepspec.adapters.torch import clipping, loss_scale, schedule, sharded, training

SUBJECTS = [*clipping.SUBJECTS, *loss_scale.SUBJECTS, *schedule.SUBJECTS, *training.SUBJECTS, *sharded.SUBJECTS]
