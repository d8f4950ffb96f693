"""All of Keras's subjects."""

from stepspec.adapters.keras import clipping, loss_scale, schedule, training
from stepspec.adapters.keras.backend import BACKEND

SUBJECTS = [*clipping.SUBJECTS, *loss_scale.SUBJECTS, *schedule.SUBJECTS, *training.SUBJECTS]
if BACKEND == "tensorflow":
    from stepspec.adapters.keras import sharded

    SUBJECTS += sharded.SUBJECTS
