from stepspec.adapters import ScheduleVariant, schedule_function
from stepspec_example import learning_rate


def rate(step: int, peak: float, warmup: int, total: int) -> float:
    return learning_rate(step + 1, peak, warmup, total)


FROM_ONE = ScheduleVariant(warmup_offset=1, decay_offset=1)
SUBJECTS = [schedule_function(rate, "linear", name="stepspec_example.learning_rate", variant=FROM_ONE)]
