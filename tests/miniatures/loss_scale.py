"""A loss scaler around SGD, with a float32 scale."""

from functools import partial

import numpy as np

from stepspec.adapters import Domain, GaveUp, LossScaleSubject, ScalerVariant, Stepped

LARGEST = np.finfo(np.float32).max


class Scaler:
    def __init__(self, variant, config, weights, mode):
        self.variant, self.config, self.weights = variant, config, weights
        self.scale = np.float32(config.initial_scale)
        self.floor = config.floor or variant.default_floor
        self.good = self.bad = self.steps = self.recent = self.number = 0

    @np.errstate(all="ignore")
    def step(self, grads):
        stored = self.weights[0].dtype
        scaled = [(np.asarray(self.scale).astype(g.dtype) * g).astype(stored) for g in grads]
        unscaled = [g / self.scale for g in scaled]
        overflow = not all(np.isfinite(g).all() for g in unscaled)
        self.number, self.steps, self.recent = self.number + 1, self.steps + 1, self.recent + overflow
        self.back_off() if overflow else self.count_up()
        if not overflow:
            self.weights = [w - g for w, g in zip(self.weights, unscaled, strict=True)]
        return Stepped(self.weights, self.scale, overflow)

    def back_off(self):
        self.good, self.bad = 0, self.bad + 1
        if self.bad < self.config.hysteresis or self.recent / self.steps < self.config.overflow_fraction:
            return
        self.steps = self.recent = 0
        if self.variant.at_floor == "abort" and self.scale <= self.floor:
            raise GaveUp
        self.scale = np.float32(max(self.scale * np.float32(self.config.backoff_factor), self.floor))
        self.bad *= self.variant.hysteresis != "consecutive"
        if self.scale <= (self.config.abort_scale or -1):
            raise GaveUp

    def count_up(self):
        self.good += 1
        self.bad *= self.variant.hysteresis == "budget"
        if self.good >= self.config.growth_interval:
            self.good = self.bad = self.steps = 0
            grown = self.scale * np.float32(self.config.growth_factor)
            if self.config.ceiling is not None:
                grown = min(grown, np.float32(self.config.ceiling))
            at_top = self.scale if self.variant.at_top == "hold" else LARGEST
            self.scale = grown if np.isfinite(grown) else at_top

    def save(self):
        return (self.scale, self.good, self.bad), (self.steps, self.recent)

    def load(self, saved):
        (self.scale, self.good, self.bad), (self.steps, self.recent) = saved


def subject(**variant):
    declared = ScalerVariant(**variant)
    takes = ("initial_scale", "growth_interval", "growth_factor", "backoff_factor", "hysteresis", "floor", "ceiling")
    takes += ("overflow_fraction", "abort_scale")
    name = ".".join(["miniature.scaler", *map(str, variant.values())])
    return LossScaleSubject(name, partial(Scaler, declared), declared, domain=Domain(takes=takes))


CORRECT = [
    subject(),
    subject(hysteresis="refilled", at_top="clamp", default_floor=2.0**-10),
    subject(hysteresis="consecutive", at_floor="abort"),
]
