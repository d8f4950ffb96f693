"""All of Lightning's subjects."""

from stepspec.adapters.lightning import clipping, fabric, trainer

SUBJECTS = [*clipping.SUBJECTS, *trainer.SUBJECTS, *fabric.SUBJECTS]
