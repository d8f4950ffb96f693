"""The subject types for the pieces of a step, in a module for each area. Loops are in `adapters.training`."""

from stepspec.adapters.subjects.base import EAGER, GaveUp, Mode, RankLost, Rejected, Subject, Tensor, Unsupported
from stepspec.adapters.subjects.clipping import Clipped, ClippingSubject
from stepspec.adapters.subjects.loss_scale import LossScaleSubject, Scaler, Stepped
from stepspec.adapters.subjects.noise_scale import MicroBatch, NoiseScaleSubject, Reading
from stepspec.adapters.subjects.schedule import Schedule, ScheduleSubject

__all__ = [
    "ADAPTER_FILE_MODULE",
    "EAGER",
    "Clipped",
    "ClippingSubject",
    "GaveUp",
    "LossScaleSubject",
    "MicroBatch",
    "Mode",
    "NoiseScaleSubject",
    "RankLost",
    "Reading",
    "Rejected",
    "Scaler",
    "Schedule",
    "ScheduleSubject",
    "Stepped",
    "Subject",
    "Tensor",
    "Unsupported",
]

# The name under which a `file.py` target is imported.
ADAPTER_FILE_MODULE = "_adapter_file"
