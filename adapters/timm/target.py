"""All of timm's subjects."""

from stepspec.adapters.timm import clipping, schedule, training

SUBJECTS = [*clipping.SUBJECTS, *schedule.SUBJECTS, *training.SUBJECTS]
