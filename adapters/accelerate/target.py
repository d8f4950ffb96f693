"""All of Accelerate's subjects."""

from stepspec.adapters.accelerate import clipping, training

SUBJECTS = [*clipping.SUBJECTS, *training.SUBJECTS]
