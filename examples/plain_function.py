import math

from stepspec.adapters import schedule_function


def warmup_cosine(step, peak, warmup, decay):
    if step < warmup:
        return peak * step / warmup
    return peak * (1 + math.cos(math.pi * min((step - warmup) / max(decay, 1), 1))) / 2


SUBJECTS = [schedule_function(warmup_cosine, "cosine")]
