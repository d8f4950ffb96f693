"""All of Lightning's subjects."""

from stepspec.adapters.lightning import clipping, epochs, fabric, trainer

SUBJECTS = [*clipping.SUBJECTS, *trainer.SUBJECTS, *epochs.SUBJECTS, *fabric.SUBJECTS]
