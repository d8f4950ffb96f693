"""The drop-in noise-scale meter."""

from collections.abc import Iterator

import tensorflow as tf

from stepspec.adapters import TENSORFLOW, Domain, MicroBatch, NoiseConfig, NoiseScaleSubject, Reading
from stepspec.adapters.tensorflow.modes import in_mode, modes
from stepspec.safe import tensorflow as safe


def measure(config: NoiseConfig, windows: list[list[MicroBatch]], mode: str) -> Iterator[Reading]:
    meter = safe.NoiseScaleMeter(windows[0][0].grads, config.decay)
    add, finish = in_mode(meter.add, mode), in_mode(meter.finish, mode)
    for window in windows:
        for batch in window:
            add(batch.grads, tf.constant(batch.size))
        reading = finish()[1]
        yield Reading(reading.scale, reading.signal, reading.noise, reading.status)


SUBJECTS = [
    NoiseScaleSubject(
        "stepspec.safe.tensorflow.NoiseScaleMeter",
        measure,
        takes_sizes=True,
        framework=TENSORFLOW,
        modes=modes(0.2, 0.02),
        domain=Domain(takes=("decay",)),
    )
]
