"""A float32 training loop that really scales its gradients."""

from functools import partial

import numpy as np

from stepspec.adapters import AccumulationSubject, Domain, Progress, StepSubject, StepVariant

TAKES = ("accumulate", "optimizer", "rate", "rate_factor", "clip_norm")


class Optimizer:
    def __init__(self, variant, fault, config, weights, stored):
        self.variant, self.fault, self.config, self.weights, self.stored = variant, fault, config, weights, stored
        self.total, self.first, self.second, self.average = np.zeros_like(weights), 0, 0, None
        self.waiting = self.examples = self.updates = self.attempts = self.kept = 0

    def feed(self, scaled, size, scale, last):
        """Whether it skipped."""
        config, variant, fault = self.config, self.variant, self.fault
        grad = scaled if fault == "clips before unscaling" else scaled / scale
        if variant.overflow == "drop-micro-batch" and not np.isfinite(grad).all():
            self.attempts += 1
            return True
        size = 1 if fault == "ignores sizes" else size
        self.total = self.total + size * (self.clipped(grad) if fault == "clips each micro-batch" else grad)
        if fault == "sums in the weights' dtype":
            self.total = np.float32(self.total.astype(self.stored))
        self.waiting, self.examples, self.kept = self.waiting + 1, self.examples + size, self.kept + 1
        if self.waiting < config.accumulate + (fault == "waits for two" and config.accumulate == 1) and not last:
            self.between_updates()
            return False
        divisor = {"forgets to divide": 1, "divides by the nominal K": config.accumulate}.get(fault, self.examples)
        grad = self.total / np.float32(1 if variant.reduction == "sum" else divisor)
        self.total = self.total * 0 if fault == "clears by multiplying" else np.zeros_like(grad)
        skipped = variant.overflow != "propagate" and not np.isfinite(grad).all()
        skipped = skipped or (fault == "drops the window of an absent batch" and not scaled.any())
        if not skipped:
            grad = grad if fault == "clips the half-precision copy" else self.clipped(grad)
            self.update(grad / (scale if fault == "clips before unscaling" else 1))
        elif fault == "decays momentum on a skip":
            self.first = self.first * config.momentum
        self.waiting, self.examples, self.attempts = 0, 0, self.attempts + 1
        return skipped

    def between_updates(self):
        if self.fault == "decays on every micro-batch":
            self.weights = self.weights * np.float32(1 - self.config.rate * self.config.weight_decay)
        if self.fault == "momentum on every micro-batch":
            self.first = self.first * self.config.momentum
        if self.fault == "averages on every micro-batch" and self.average is not None:
            self.move_average()

    def clipped(self, grad):
        return (
            grad
            if self.config.clip_norm is None
            else grad * min(1, self.config.clip_norm / (np.linalg.norm(grad) + 1e-6))
        )

    def update(self, grad):
        config = self.config
        clock = {"ticks on every micro-batch": "micro-batches", "ticks on a skip": "attempts"}.get(
            self.fault, self.variant.schedule_clock
        )
        rate = config.rate * config.rate_factor ** {"updates": self.updates, "attempts": self.attempts}.get(
            clock, self.kept - 1
        )
        self.updates += 1
        if config.optimizer == "momentum":
            grad = self.first = config.momentum * self.first + grad
        if config.optimizer == "adamw":
            self.first = self.first + (1 - config.momentum) * (grad - self.first)
            self.second = self.second + (1 - config.second_momentum) * (grad * grad - self.second)
            correction = (1 - config.second_momentum**self.updates) ** 0.5 / (1 - config.momentum**self.updates)
            grad = correction * self.first / (np.sqrt(self.second) + config.eps)
            self.weights = self.weights * np.float32(
                1 - (rate or self.fault == "decays without the rate") * config.weight_decay
            )
        self.weights = np.float32(self.weights - rate * grad)
        if self.fault == "updates the half-precision copy":
            self.round_masters()
        if config.average is not None:
            self.move_average()

    def round_masters(self):
        self.weights = np.float32(self.weights.astype(self.stored))

    def move_average(self):
        self.average = (
            self.weights
            if self.average is None
            else self.average + (1 - self.config.average) * (self.weights - self.average)
        )


def train(variant, fault, config, weights, batches, mode):
    if fault == "one dtype for all":
        np.concatenate(weights, casting="no")
    flat, shares = (
        np.concatenate([np.float32(w) for w in weights]),
        [slice(0, 3)] if config.optimizers == 1 else [slice(0, 2), slice(2, 3)],
    )
    optimizers = [Optimizer(variant, fault, config, flat[share], weights[0].dtype) for share in shares]
    scale, good = np.float32(config.loss_scale or 1), 0
    for number, batch in enumerate(batches, 1):
        for optimizer in optimizers:
            if batch.zero_weights:
                optimizer.weights = np.zeros_like(optimizer.weights)
            if (batch.resume and fault == "saves no accumulator") or (batch.interlude and fault == "evaluation clears"):
                optimizer.total = np.zeros_like(optimizer.total)
            if batch.resume and fault == "saves no masters":
                optimizer.round_masters()
        scaled, last = (
            scale * np.concatenate([np.float32(g) for g in batch.grads]),
            number == len(batches) and variant.short_window == "flush",
        )
        grows = config.loss_scale is not None and (good + 1) % config.growth_interval == 0
        with np.errstate(all="ignore"):
            divisor = scale * 2 if grows and fault == "grows before unscaling" else scale
            size = 0 if batch.absent and variant.absent_batch == "uncounted" else batch.size
            skips = [
                each.feed(scaled[share], size, divisor, last) for each, share in zip(optimizers, shares, strict=True)
            ]
            current = np.split(np.concatenate([each.weights for each in optimizers]), [2])
            current = [new.astype(old.dtype) for new, old in zip(current, weights, strict=True)]
        if config.loss_scale is not None:
            overflow = skips[-1] if fault == "remembers the last optimizer" else any(skips)
            scale, good = (scale / 2, 0) if overflow else (scale * (1 + grows), good + 1)
        first = optimizers[0]
        counter = first.attempts if variant.counter == "attempts" or fault == "counts skips" else first.updates
        average = None if first.average is None else np.split(first.average, [2])
        yield Progress(current, any(skips) and fault != "never reports a skip", counter, scale, average)


def subject(fault=None, area="accumulation", **variant):
    declared, name = StepVariant(**variant), ".".join(["miniature", area, *variant.values()])
    options = {"resumes": "anywhere", "takes_sizes": declared.reduction == "mean", "takes_interludes": True}
    call, dtypes = partial(train, declared, fault), ("float16", "bfloat16", "float32")
    if area == "step":
        domain = Domain((*TAKES, "loss_scale", "growth_interval", "optimizers"))
        options |= {"takes_absent": True, "masters": True, "dtypes": dtypes}
        return StepSubject(name, call, declared, reports=("skipped", "counter", "scale"), domain=domain, **options)
    return AccumulationSubject(name, call, declared, dtypes=dtypes, domain=Domain((*TAKES, "average")), **options)


CORRECT = [
    subject(),
    subject(reduction="sum", short_window="carry", overflow="propagate", schedule_clock="micro-batches"),
    subject(area="step"),
    subject(area="step", absent_batch="uncounted"),
    subject(area="step", overflow="drop-micro-batch", schedule_clock="attempts", counter="attempts"),
]
STEP = {"area": "step"}

FAULTS = [
    ("ACC-BIG-BATCH", "bfloat16", "forgets to divide", {}),
    ("ACC-MID-WINDOW", "float32", "decays on every micro-batch", {}),
    ("ACC-SINGLE", "float32", "waits for two", {}),
    ("ACC-SIZES", "float32", "ignores sizes", {}),
    ("ACC-SHORT-WINDOW", "float32", "divides by the nominal K", {}),
    ("ACC-NONFINITE", "float32", "clears by multiplying", {"overflow": "propagate"}),
    ("ACC-LONG-WINDOW", "bfloat16", "sums in the weights' dtype", {}),
    ("ACC-HALF-RANGE", "float16", "sums in the weights' dtype", {"overflow": "propagate"}),
    ("ACC-MIXED-DTYPES", "float16", "one dtype for all", {}),
    ("ACC-CLIP-ONCE", "float32", "clips each micro-batch", {}),
    ("ACC-SCHEDULE-ONCE", "float32", "ticks on every micro-batch", {}),
    ("ACC-OPTIMIZER-ONCE", "float32", "momentum on every micro-batch", {}),
    ("ACC-AVERAGE-ONCE", "float32", "averages on every micro-batch", {}),
    ("ACC-RESUME", "float32", "saves no accumulator", {}),
    ("ACC-UNDISTURBED", "float32", "evaluation clears", {}),
    ("STEP-UPDATE", "float32", "grows before unscaling", STEP),
    ("STEP-CLIP-UNSCALED", "float32", "clips before unscaling", STEP),
    ("STEP-SKIP-NO-TRACE", "float32", "decays momentum on a skip", STEP),
    ("STEP-OVERFLOW-IN-WINDOW", "float32", "clears by multiplying", STEP),
    ("STEP-SKIP-REPORTED", "float32", "never reports a skip", STEP),
    ("STEP-COUNTER", "float32", "counts skips", STEP),
    ("STEP-SCHEDULE", "float32", "ticks on a skip", STEP),
    ("STEP-SHARED-SCALER", "float32", "remembers the last optimizer", STEP),
    ("STEP-ZERO-RATE", "float32", "decays without the rate", STEP),
    ("STEP-RESUME", "float32", "saves no accumulator", STEP),
    ("STEP-CLIP-UNSCALED", "float16", "clips the half-precision copy", STEP),
    ("STEP-ABSENT-BATCH", "float32", "drops the window of an absent batch", STEP),
    ("STEP-MASTER-WEIGHTS", "bfloat16", "updates the half-precision copy", STEP),
    ("STEP-MASTER-WEIGHTS", "float16", "saves no masters", STEP),
]
