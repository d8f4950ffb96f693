"""All of transformers' subjects. The Trainer needs Accelerate, which the schedules do not."""

from stepspec.adapters.transformers import schedule, trainer

SUBJECTS = [*schedule.SUBJECTS, *trainer.SUBJECTS]
