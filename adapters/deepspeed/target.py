"""All of DeepSpeed's subjects."""

from stepspec.adapters.deepspeed import clipping, engine, loss_scale, schedule

SUBJECTS = [*clipping.SUBJECTS, *loss_scale.SUBJECTS, *schedule.SUBJECTS, *engine.SUBJECTS]
