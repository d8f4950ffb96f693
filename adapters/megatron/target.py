"""All of Megatron Core's subjects."""

from stepspec.adapters.megatron import loss_scale, schedule

SUBJECTS = [*loss_scale.SUBJECTS, *schedule.SUBJECTS]
