"""The data, the recipe and the plot that the two float16 examples share.

The data is scikit-learn's copy of the UCI handwritten digits, by E. Alpaydin and C. Kaynak.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

STEPS, MICRO_BATCHES, MICRO_BATCH, HIDDEN = 500, 4, 16, 64
PEAK, WARMUP = 3e-3, 40
# A stretch of corrupt data, whose pixels overflow float16 at any loss scale.
BURST = range(15, 215)

_PIXELS, _LABELS = load_digits(return_X_y=True)
_PIXELS = (_PIXELS / 16).astype(np.float32)
HELD_OUT = _PIXELS[::5], _LABELS[::5]


def windows() -> Iterator[list[tuple[np.ndarray, np.ndarray]]]:
    random, rows = np.random.default_rng(0), np.flatnonzero(np.arange(len(_LABELS)) % 5)
    for step in range(STEPS):
        chosen = random.choice(rows, (MICRO_BATCHES, MICRO_BATCH))
        yield [(_PIXELS[each] * (1e6 if step in BURST else 1), _LABELS[each]) for each in chosen]


@dataclass
class History:
    accuracy: list[float] = field(default_factory=list)
    loss_scale: list[float] = field(default_factory=list)
    noise_scale: list[float] = field(default_factory=list)
    finite: bool = True


def show(runs: dict[str, History]) -> None:
    """Print how each run ended, and save the plot where the command line says."""
    figure, axes = plt.subplots(3, sharex=True, figsize=(7, 7), layout="constrained")
    for name, history in runs.items():
        weights = "finite" if history.finite else "NaN"
        print(f"{name}: accuracy {history.accuracy[-1]:.3f}, loss scale {history.loss_scale[-1]:g}, weights {weights}")
        for axis, values in zip(axes, (history.accuracy, history.loss_scale, history.noise_scale), strict=True):
            axis.plot(values, label=name)
    for axis, label in zip(axes, ("held-out accuracy", "loss scale", "noise scale, in examples"), strict=True):
        axis.axvspan(BURST.start, BURST.stop, color="0.9", label="corrupt data")
        axis.set_ylabel(label)
    axes[0].legend()
    axes[1].set_yscale("log", base=2)
    axes[2].set(xlabel="step", yscale="log")
    figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "noise_scale.png")
