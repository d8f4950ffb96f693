"""Every shape by its textbook formula, in the dtype of the weight."""

from functools import partial

import numpy as np

from stepspec.adapters import Domain, ScheduleSubject, ScheduleVariant

TAKES = {
    "constant": (),
    "linear": ("end", "stable", "decay"),
    "polynomial": ("end", "stable", "decay", "power"),
    "cosine": ("end", "stable", "decay", "power"),
    "exponential": ("end", "stable", "decay", "factor", "staircase"),
    "inverse-sqrt": ("end", "stable", "decay"),
    "restarts": ("end", "decay", "factor", "cycle_growth", "cycles"),
    "one-minus-sqrt": ("end", "stable", "decay"),
    "unknown": ("end", "stable", "decay"),
    "one-cycle-cosine": ("end", "decay", "tail"),
    "one-cycle-linear": ("end", "decay", "tail"),
}


class Schedule:
    def __init__(self, variant, fault, config, weight, mode):
        self.variant, self.fault, self.config, self.stored = variant, fault, config, weight.dtype
        self.real = np.float64 if weight.dtype == np.float64 else np.float32
        self.step = 1 if fault == "counts from one" else 0

    def update(self):
        total = self.config.total
        if self.variant.after_end == "raise" and total is not None and self.step > total and self.fault != "overshoots":
            raise ValueError("past the end")
        peaks = [self.config.peak, *self.config.other_peaks]
        step = int(np.array(self.step).astype(np.int16)) if self.fault == "16-bit counter" else self.step
        self.step += 1
        rates = [self.rate(step, peaks[0] if self.fault == "one peak for all" else peak) for peak in peaks]
        return [np.asarray(rate).astype(self.stored) for rate in rates]

    def rate(self, step, peak):
        config, real, fault = self.config, self.real, self.fault
        if fault == "divides by the peak":
            config.end / peak
        if fault == "one end for all" and step >= config.total:
            return config.end
        share = peak / config.peak if config.peak else 1.0
        start, end = real(config.start * share), real(config.end * (share if self.variant.group_end == "ratio" else 1))
        if peak == 0 and self.variant.zero_peak == "frozen":
            end = real(0)
        peak = real(peak)
        if fault == "no warmup stays at the start" and config.warmup == 0:
            return start
        if step < config.warmup:
            rate = self.blend(start, peak, step, config.warmup, config.shape == "one-cycle-cosine")
            return type(config.start)(rate) if fault == "casts to the start's type" else rate
        step -= config.warmup + config.stable * (fault != "no plateau")
        if step < 0 or config.shape == "constant":
            return peak
        if config.shape == "exponential":
            stairs = (step - (fault == "stairs a step late" and step > 0)) // config.decay
            return max(
                end,
                peak * real(config.factor) ** (real(stairs) if config.staircase else real(step) / real(config.decay)),
            )
        if config.shape == "inverse-sqrt":
            return max(end, peak * np.sqrt(real(config.decay) / real(step + config.decay)))
        if config.shape == "restarts":
            return self.restart(step, peak, end)
        curved = "cosine" in config.shape
        if config.tail is not None and step < config.decay:
            return self.blend(peak, start, step, config.decay, curved)
        first, step, length = (
            (peak, step, config.decay) if config.tail is None else (start, step - config.decay, config.tail)
        )
        if length == 0:
            return end
        runs_on = self.variant.after_end == "rebound" or fault in ("rebounds", "overshoots")
        if config.shape in ("one-minus-sqrt", "unknown"):
            done = real(min(step, length)) / real(length)
            bent = np.sqrt(done) if config.shape == "one-minus-sqrt" else done * done
            return first + (end - first) * bent * (2 if fault == "falls twice as far" else 1)
        return self.blend(first, end, step if runs_on else min(step, length), length, curved, config.power)

    def blend(self, first, last, step, length, curved, power=1):
        done = self.real(step) / self.real(length)
        left = (1 + np.cos(self.real(np.pi) * done)) / 2 if curved else 1 - done
        return last + (first - last) * left ** self.real(power)

    def restart(self, step, peak, end):
        config, length, cycle = self.config, self.config.decay, 0
        if config.cycle_growth == 1:
            cycle, step = divmod(step, length)
        while step >= length:
            step, length, cycle = step - length, length * config.cycle_growth, cycle + 1
        if config.cycles is not None and cycle >= config.cycles:
            return end
        return self.blend(end + (peak - end) * self.real(config.factor**cycle), end, step, length, True)

    def seek(self, step):
        self.step = step

    def save(self):
        return self.step

    def load(self, saved):
        self.step = {"saves no step": 0, "wraps the saved step": saved % (self.config.total or 2**31)}.get(
            self.fault, saved
        )

    def load_at(self, saved, step):
        self.step = step + (self.fault == "rebuilds a step ahead")


def subject(fault=None, shape="cosine", **variant):
    declared = ScheduleVariant(**variant)
    return ScheduleSubject(
        ".".join(["miniature", shape, *variant.values()]),
        partial(Schedule, declared, fault),
        shape,
        declared,
        seeks=True,
        dtypes=("float16", "bfloat16", "float32", "float64"),
        domain=Domain(takes=("peak", "start", "warmup", "other_peaks", *TAKES[shape])),
    )


CORRECT = [
    *(subject(shape=shape) for shape in TAKES),
    subject(after_end="rebound", zero_peak="rises"),
    subject(shape="linear", after_end="raise", group_end="shared"),
]

FAULTS = [
    ("SCHED-VALUE", "float32", "counts from one", {}),
    ("SCHED-VALUE", "float32", "no plateau", {"shape": "inverse-sqrt"}),
    ("SCHED-ZERO-PEAK", "float64", "divides by the peak", {}),
    ("SCHED-EMPTY-PHASE", "float32", "no warmup stays at the start", {}),
    ("SCHED-PAST-END", "float32", "rebounds", {}),
    ("SCHED-OVERRUN", "float32", "overshoots", {"shape": "linear", "after_end": "raise"}),
    ("SCHED-LONG-RUN", "float32", "16-bit counter", {}),
    ("SCHED-EXACT-JUMP", "float32", "stairs a step late", {"shape": "exponential"}),
    ("SCHED-GROUPS", "float32", "one peak for all", {}),
    ("SCHED-GROUPS", "float32", "one end for all", {}),
    ("SCHED-RESUME", "float32", "wraps the saved step", {}),
    ("SCHED-FROZEN-GROUP", "float32", None, {"zero_peak": "rises", "group_end": "shared"}),
    ("SCHED-INTEGER-LITERAL", "float32", "casts to the start's type", {}),
    ("SCHED-RESUME", "float32", "saves no step", {}),
    ("SCHED-RESUME-FROM-STEP", "float32", "rebuilds a step ahead", {}),
    ("SCHED-IN-RANGE", "float32", "falls twice as far", {"shape": "unknown"}),
]
