"""A noise-scale meter that works from squared norms, in float32."""

from functools import partial

import numpy as np

from stepspec.adapters import Domain, NoiseScaleSubject, NoiseVariant, Reading


def terms(variant, fault, window):
    window = [batch for batch in window if batch.size]
    stored = window[0].grads[0].dtype
    real = stored if fault == "squares in the gradient's dtype" else np.float32
    grads = np.stack([np.concatenate(batch.grads).astype(real) for batch in window])
    sizes = np.float32([1 if fault == "ignores sizes" else batch.size for batch in window])
    mean = (sizes / sizes.sum()) @ np.float32(grads)
    if fault == "sums in the gradient's dtype":
        mean = np.float32(sum(grads.astype(stored)[1:], grads.astype(stored)[0])) / len(window)
    big, small = mean @ mean, np.float32((grads * grads).sum(1))
    if fault == "squares the mean of the norms":
        small = np.full_like(small, np.sqrt(small).mean() ** 2)
    if variant.estimator == "harmonic":
        noise = (small.mean() - big) / ((1 / sizes).mean() - 1 / sizes.sum())
    else:
        noise = (sizes @ small - sizes.sum() * big) / np.float32(len(window) - 1)
    signal = big - noise / sizes.sum()
    return max(signal, 0) if fault == "clamps each window" else signal, max(
        noise, 1e-6
    ) if fault == "absolute floor" else noise


def measure(variant, fault, config, windows, mode):
    average, weight, ratios = np.zeros(2), 0.0, 0.0
    for window in windows:
        if fault == "first replica only":
            window = window[:: config.replicas]
        if fault == "replicas drop sizes" and config.replicas > 1:
            window = [batch._replace(size=1) for batch in window]
        if len(window) < 2 and fault != "divides by zero":
            weight *= variant.after_single == "hold"
            yield Reading(status="insufficient")
            continue
        with np.errstate(all="ignore"):
            new = np.float64(terms(variant, fault, window))
            if fault == "keeps the first window's length":
                new[1] *= len(windows[0]) / len(window)
            if not np.isfinite(new).all() and fault not in ("averages an overflow", "divides by zero"):
                yield Reading(status="nonfinite")
                continue
            kept = config.decay ** (len(window) if variant.smoothing_clock == "micro-batch" else 1)
            weight = 1.0 - kept + kept * weight if weight or variant.smoothing_start == "debiased" else -1.0
            share, weight = 1.0 if weight < 0 else (1 - kept) / weight, abs(weight)
            average, ratios = average + share * (new - average), ratios + share * (new[1] / new[0] - ratios)
            scale = ratios if fault == "averages the ratios" else average[1] / average[0]
        if average[0] <= 0:
            scale = 0.0 if fault == "unresolved is zero" else None
        yield Reading(scale, *average)


def subject(fault=None, **variant):
    declared = NoiseVariant(**variant)
    name, domain = ".".join(["miniature.meter", *variant.values()]), Domain(takes=("decay", "replicas"))
    return NoiseScaleSubject(name, partial(measure, declared, fault), declared, takes_sizes=True, domain=domain)


CORRECT = [
    subject(),
    subject(estimator="harmonic", smoothing_start="seeded"),
    subject(smoothing_clock="micro-batch", after_single="restart"),
]

FAULTS = [
    ("NOISE-ESTIMATE", "float32", "squares the mean of the norms", {}),
    ("NOISE-GROUP-SIZES", "float32", "ignores sizes", {}),
    ("NOISE-REPLICAS", "float32", "first replica only", {}),
    ("NOISE-REPLICAS", "float32", "replicas drop sizes", {}),
    ("NOISE-SINGLE-GROUP", "float32", "divides by zero", {}),
    ("NOISE-UNRESOLVED", "float32", "unresolved is zero", {}),
    ("NOISE-NONFINITE", "float32", "averages an overflow", {}),
    ("NOISE-SMOOTHING", "float32", "averages the ratios", {}),
    ("NOISE-WINDOW-LENGTH", "float32", "keeps the first window's length", {}),
    ("NOISE-NO-CLAMP", "float32", "clamps each window", {}),
    ("NOISE-HALF-RANGE", "float16", "squares in the gradient's dtype", {}),
    ("NOISE-SMALL-GRADIENT", "float32", "absolute floor", {}),
    ("NOISE-LONG-WINDOW", "bfloat16", "sums in the gradient's dtype", {}),
]
