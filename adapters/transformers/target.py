"""All of transformers' subjects. The Trainer needs Accelerate, which the schedules do not."""

from stepspec.adapters.transformers import by_name, schedule, trainer

SUBJECTS = [*schedule.SUBJECTS, *by_name.SUBJECTS, *trainer.SUBJECTS]
