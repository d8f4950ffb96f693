"""A schedule adapter. Replace the body of `rate` with a call to your own code."""

import math

from stepspec.adapters import ScheduleVariant, schedule_function


# The first update is step 0. Keep the parameters that you have; `total`, `stable` and `power` are offered too.
def rate(step: int, peak: float, start: float, end: float, warmup: int, decay: int) -> float:
    if step < warmup:
        return start + (peak - start) * step / warmup
    done = min((step - warmup) / decay, 1.0) if decay else 1.0
    return end + (peak - end) * (1 + math.cos(math.pi * done)) / 2


SUBJECTS = [
    schedule_function(
        rate,
        shape="cosine",  # `stepspec explain schedule` lists the shapes; "unknown" is any other curve
        variant=ScheduleVariant(zero_peak="rises"),  # `stepspec doctor` names the variant that fits
        dtypes=("float64",),  # what it computes in
    )
]
