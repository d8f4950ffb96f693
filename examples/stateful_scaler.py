import numpy as np

from stepspec.adapters import LossScaleSubject, Stepped


class Scaler:
    def __init__(self, config, weights, mode):
        self.weights, self.scale, self.interval, self.clean = weights, config.initial_scale, config.growth_interval, 0

    def step(self, grads):
        unscaled = [grad * np.float32(self.scale) / np.float32(self.scale) for grad in grads]
        overflow = not all(np.isfinite(grad).all() for grad in unscaled)
        if overflow:
            self.scale, self.clean = max(self.scale / 2, 1.0), 0
        else:
            self.weights = [weight - grad for weight, grad in zip(self.weights, unscaled, strict=True)]
            self.clean += 1
        if self.clean == self.interval:
            self.scale, self.clean = min(self.scale * 2, 2.0**126), 0
        return Stepped(self.weights, self.scale, skipped=overflow)


SUBJECTS = [LossScaleSubject("my.Scaler", Scaler, dtypes=("float32",))]
