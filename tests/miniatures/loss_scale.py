"""A loss scaler around SGD, with a float32 scale."""

from functools import partial

import numpy as np

from stepspec.adapters import Domain, GaveUp, LossScaleSubject, ScalerVariant, Stepped

LARGEST = np.finfo(np.float32).max


class Scaler:
    def __init__(self, variant, fault, config, weights, mode):
        self.variant, self.fault, self.config, self.weights = variant, fault, config, weights
        self.scale, self.good, self.bad = np.float32(config.initial_scale), 0, 0
        self.steps = self.recent = 0
        self.floor = {"no floor": 0.0, "ignores the configured floor": 1.0}.get(
            fault, config.floor or variant.default_floor
        )

    @np.errstate(all="ignore")
    def step(self, grads):
        scaled = [
            (np.asarray(self.scale).astype(g.dtype) * g).astype(w.dtype)
            for g, w in zip(grads, self.weights, strict=True)
        ]
        unscaled = [g / self.scale for g in scaled]
        checked = {"checks the first leaf": unscaled[:1], "checks before unscaling": scaled}.get(self.fault, unscaled)
        bad = any((np.isinf(g) if self.fault == "misses NaN" else ~np.isfinite(g)).any() for g in checked)
        self.steps, self.recent = self.steps + 1, self.recent + bad
        self.back_off() if bad else self.count_up()
        if self.fault == "unscales by the new scale":
            unscaled = [g / self.scale for g in scaled]
        if not bad:
            self.weights = [w - g for w, g in zip(self.weights, unscaled, strict=True)]
        return Stepped(self.weights, self.scale, bad and self.fault != "never reports a skip")

    def back_off(self):
        self.good, self.bad = self.good * (self.fault == "keeps counting"), self.bad + 1
        if self.bad < self.config.hysteresis and self.fault != "ignores hysteresis":
            return
        if self.recent / self.steps < self.config.overflow_fraction and self.fault != "tolerates nothing":
            return
        self.steps = self.recent = 0
        if (self.variant.at_floor == "abort" and self.scale <= self.floor) or self.fault == "gives up early":
            raise GaveUp
        factor = 0.5 if self.fault == "always halves" else self.config.backoff_factor
        self.scale = np.float32(
            max(self.scale * np.float32(factor), 0.0 if self.fault == "checks before unscaling" else self.floor)
        )
        self.bad *= self.variant.hysteresis != "consecutive"
        if self.scale <= (self.config.abort_scale or -1) and self.fault != "never aborts":
            raise GaveUp

    def count_up(self):
        stuck = {"stays on the floor": self.scale <= self.floor, "hysteresis stops growth": self.config.hysteresis > 1}
        self.good += not stuck.get(self.fault)
        self.bad *= self.variant.hysteresis == "budget" or self.fault == "never refills"
        delay = {"grows a step late": 1, "grows two steps late": 2, "grows a step early": -1}.get(self.fault, 0)
        if self.good >= self.config.growth_interval + delay:
            self.good = self.bad = self.steps = 0
            grown = self.scale * np.float32(self.config.growth_factor)
            if self.config.ceiling is not None and self.fault != "ignores the ceiling":
                grown = min(grown, np.float32(self.config.ceiling))
            at_top = self.scale if self.variant.at_top == "hold" else LARGEST
            self.scale = grown if np.isfinite(grown) or self.fault == "grows to infinity" else at_top

    def save(self):
        return (
            self.scale,
            self.good * (self.fault != "forgets the count"),
            self.bad * (self.fault != "forgets overflows"),
        )

    def load(self, saved):
        self.scale, self.good, self.bad = saved


def subject(fault=None, **variant):
    declared = ScalerVariant(**variant)
    takes = ("initial_scale", "growth_interval", "growth_factor", "backoff_factor", "hysteresis", "floor", "ceiling")
    takes += ("overflow_fraction", "abort_scale")
    name = ".".join(["miniature.scaler", *map(str, variant.values())])
    return LossScaleSubject(name, partial(Scaler, declared, fault), declared, domain=Domain(takes=takes))


CORRECT = [
    subject(),
    subject(hysteresis="refilled", at_top="clamp", default_floor=2.0**-10),
    subject(hysteresis="consecutive", at_floor="abort"),
]

FAULTS = [
    ("SCALE-UPDATE", "float32", "unscales by the new scale", {}),
    ("SCALE-SKIP", "float32", "checks the first leaf", {}),
    ("SCALE-SKIP", "float16", "misses NaN", {}),
    ("SCALE-SKIP", "float32", "never reports a skip", {}),
    ("SCALE-BACKOFF", "float32", "always halves", {}),
    ("SCALE-BACKOFF", "float32", "gives up early", {"at_floor": "abort"}),
    ("SCALE-GROWTH", "float32", "keeps counting", {}),
    ("SCALE-GROWTH", "float32", "grows two steps late", {}),
    ("SCALE-GROWTH", "float32", "grows a step early", {}),
    ("SCALE-GROWTH-TIMING", "float32", "grows a step late", {}),
    ("SCALE-HYSTERESIS", "float32", "ignores hysteresis", {}),
    ("SCALE-HYSTERESIS", "float32", "never refills", {"hysteresis": "refilled"}),
    ("SCALE-HYSTERESIS", "float32", "hysteresis stops growth", {}),
    ("SCALE-FLOOR", "float32", "stays on the floor", {}),
    ("SCALE-CONFIGURED-FLOOR", "float32", "stays on the floor", {}),
    ("SCALE-FLOOR", "float32", "no floor", {}),
    ("SCALE-CONFIGURED-FLOOR", "float32", "ignores the configured floor", {}),
    ("SCALE-HALF-FLOOR", "float16", None, {"default_floor": 2.0**-126}),
    ("SCALE-RECOVERY", "float32", "checks before unscaling", {}),
    ("SCALE-CEILING", "float32", "grows to infinity", {}),
    ("SCALE-CONFIGURED-CEILING", "float32", "ignores the ceiling", {}),
    ("SCALE-RESUME", "float32", "forgets the count", {}),
    ("SCALE-RESUME", "float32", "forgets overflows", {}),
    ("SCALE-OVERFLOW-FRACTION", "float32", "tolerates nothing", {}),
    ("SCALE-ABORT", "float32", "never aborts", {}),
]
