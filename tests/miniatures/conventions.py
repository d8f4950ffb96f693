"""Subjects that follow the conventions of well-known trainers, written from descriptions of what they do."""

import math
from functools import partial

import numpy as np

from stepspec.adapters import (
    Domain,
    LossScaleSubject,
    Progress,
    ScalerVariant,
    ScheduleVariant,
    Stepped,
    StepSubject,
    StepVariant,
    schedule_function,
)


def half_cosine(share, peak, end):
    return end + (peak - end) * (1 + math.cos(math.pi * share)) / 2


def like_nanogpt(step, peak, end, warmup, decay):
    if step < warmup:
        return peak * (step + 1) / (warmup + 1)
    return end if step >= warmup + decay else half_cosine((step - warmup) / decay, peak, end)


def like_torchtitan(curve, extra, step, peak, warmup, stable, decay):
    """Count steps from 1. With `extra`, no update has a rate of zero, and no warmup step reaches the peak."""
    if step < warmup:
        return peak * (step + 1) / (warmup + extra)
    if step < warmup + stable:
        return peak
    share = min((step + 1 - warmup - stable) / max(decay + extra, 1), 1) if decay else 1
    curves = {"linear": 1 - share, "one-minus-sqrt": 1 - math.sqrt(share), "cosine": half_cosine(share, 1, 0)}
    return peak * curves[curve]


def like_maxtext(step, peak, end, warmup, decay):
    if step < warmup:
        return peak * step / warmup
    return 0.0 if step >= warmup + decay else half_cosine((step - warmup) / decay, peak, end)


def like_olmo(step, peak, end, warmup, decay):
    if step < warmup:
        return peak * (0.1 + 0.9 * step / warmup)
    return end if step >= warmup + decay else half_cosine((step - warmup) / decay, peak, end)


def tanh_decay(step, peak, warmup, decay):
    if step < warmup:
        return peak * step / warmup
    return peak * (1 - math.tanh(-4 + 7 * min((step - warmup) / max(decay, 1), 1))) / 2


def root_decay(step, peak, warmup):
    return peak * step / warmup if step < warmup else peak * math.sqrt(max(warmup, 1) / max(step, 1))


class LikeFairseq:
    """A scaler that raises OverflowError to skip a step, and FloatingPointError to end the run."""

    def __init__(self, scale, factor, window, tolerance, clamp, lowest):
        self.scale, self.factor, self.window = scale, factor, window
        self.tolerance, self.clamp, self.lowest = tolerance, clamp, lowest
        self.clean = self.steps = self.overflows = 0

    def check(self, norm):
        self.steps += 1
        if math.isfinite(norm):
            self.clean += 1
            if self.clean % self.window == 0:
                self.scale, self.steps = self.scale * self.factor, 0
            return
        self.clean, self.overflows = 0, self.overflows + 1
        if self.overflows / self.steps >= self.tolerance:
            self.scale, self.steps, self.overflows = max(self.scale / self.factor, self.clamp or 0), 0, 0
        raise (FloatingPointError if self.scale <= self.lowest else OverflowError)()


class FairseqAdapter:
    def __init__(self, config, weights, mode):
        settings = config.initial_scale, config.growth_factor, config.growth_interval, config.overflow_fraction
        self.weights, self.scaler = weights, LikeFairseq(*settings, config.floor, config.abort_scale or 1e-4)

    @np.errstate(all="ignore")
    def step(self, grads):
        scale = self.scaler.scale
        scaled = [np.float32(np.asarray(scale).astype(grad.dtype) * grad) for grad in grads]
        try:
            self.scaler.check(np.sqrt(sum(np.sum(grad * grad) for grad in scaled)))
        except OverflowError:
            return Stepped(self.weights, self.scaler.scale, True)
        self.weights = [weight - grad / np.float32(scale) for weight, grad in zip(self.weights, scaled, strict=True)]
        return Stepped(self.weights, self.scaler.scale, False)


class OnlyTracks:
    def __init__(self, config, weights, mode):
        self.scale, self.interval, self.clean = config.initial_scale, config.growth_interval, 0

    def step(self, grads):
        self.clean = self.clean + 1 if all(np.isfinite(grad).all() for grad in grads) else 0
        if self.clean % self.interval == 0:
            self.scale = min(self.scale * 2, 2.0**127) if self.clean else max(self.scale / 2, 1.0)
        return Stepped((), self.scale)


def step_with_no_scaler(config, weights, batches, mode):
    for batch in batches:
        if finite := all(np.isfinite(grad).all() for grad in batch.grads):
            weights = [
                weight - np.float32(config.rate) * grad for weight, grad in zip(weights, batch.grads, strict=True)
            ]
        yield Progress(weights, skipped=not finite)


def titan(curve, extra):
    variant = ScheduleVariant(warmup_offset=1, warmup_extra=extra, decay_offset=1, decay_extra=extra)
    name = f"torchtitan-{curve}-{extra}"
    return schedule_function(partial(like_torchtitan, curve, extra), curve, name=name, variant=variant)


def fairseq(name, takes, **fixed):
    return LossScaleSubject(
        name,
        FairseqAdapter,
        ScalerVariant(default_floor=None, default_abort_scale=1e-4, detects="norm"),
        gives_up=(FloatingPointError,),
        dtypes=("float16", "float32"),
        domain=Domain(
            ("initial_scale", "growth_interval", "growth_factor", *takes),
            fixed,
            tied={"backoff_factor": lambda config: 1 / config.growth_factor},
        ),
    )


RISES = {"zero_peak": "rises"}
SUBJECTS = [
    schedule_function(like_nanogpt, "cosine", variant=ScheduleVariant(warmup_offset=1, warmup_extra=1, **RISES)),
    *(titan(curve, extra) for curve in ("linear", "one-minus-sqrt", "cosine") for extra in (0, 1)),
    schedule_function(like_maxtext, "cosine", variant=ScheduleVariant(after_end="zero", **RISES)),
    schedule_function(
        like_olmo,
        "cosine",
        variant=ScheduleVariant(**RISES),
        domain=Domain(tied={"start": lambda config: config.peak / 10}),
    ),
    schedule_function(tanh_decay),
    schedule_function(root_decay, "inverse-sqrt"),
    schedule_function(root_decay, name="root-decay-as-unknown"),
    fairseq("fairseq", ("floor", "overflow_fraction", "abort_scale")),
    fairseq("fairseq-as-configured", (), overflow_fraction=0.25, abort_scale=1e-4),
    LossScaleSubject("only-tracks", OnlyTracks, tracks_only=True, dtypes=("float32",)),
    StepSubject(
        "no-scaler",
        step_with_no_scaler,
        StepVariant(short_window="carry"),
        reports=("skipped",),
        domain=Domain(("rate",)),
    ),
]
