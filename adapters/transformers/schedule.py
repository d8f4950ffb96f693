"""The schedules of Hugging Face's transformers, observed through `torch.optim.SGD`."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from transformers import optimization

from stepspec.adapters import TORCH, Domain, Mode, ScheduleConfig, ScheduleSubject, ScheduleVariant, Unsupported
from stepspec.adapters.domain import END_AS_RATIO
from stepspec.adapters.torch.schedule import Training


def constant(config: ScheduleConfig, optimizer: Any, last_epoch: int = -1) -> Any:
    return optimization.get_constant_schedule_with_warmup(optimizer, config.warmup, last_epoch)


def linear(config: ScheduleConfig, optimizer: Any, last_epoch: int = -1) -> Any:
    return optimization.get_linear_schedule_with_warmup(optimizer, config.warmup, config.total, last_epoch)


def cosine(config: ScheduleConfig, optimizer: Any, last_epoch: int = -1) -> Any:
    return optimization.get_cosine_schedule_with_warmup(optimizer, config.warmup, config.total, last_epoch=last_epoch)


def cosine_with_min_lr(config: ScheduleConfig, optimizer: Any, last_epoch: int = -1) -> Any:
    return optimization.get_cosine_with_min_lr_schedule_with_warmup(
        optimizer, config.warmup, config.total, last_epoch=last_epoch, min_lr=config.end
    )


def cosine_with_min_lr_rate(config: ScheduleConfig, optimizer: Any, last_epoch: int = -1) -> Any:
    ratio = config.end / config.peak if config.peak else 0.0
    return optimization.get_cosine_with_min_lr_schedule_with_warmup(
        optimizer, config.warmup, config.total, last_epoch=last_epoch, min_lr_rate=ratio
    )


def cosine_from_step_one(config: ScheduleConfig, optimizer: Any, last_epoch: int = -1) -> Any:
    return optimization.get_cosine_with_min_lr_schedule_with_warmup_lr_rate(
        optimizer, config.warmup, config.total, last_epoch=last_epoch, min_lr=config.end
    )


def cosine_from_a_rate(config: ScheduleConfig, optimizer: Any, last_epoch: int = -1) -> Any:
    start, end = (config.start / config.peak, config.end / config.peak) if config.peak else (0.0, 0.0)
    return optimization.get_cosine_with_min_lr_schedule_with_warmup_lr_rate(
        optimizer, config.warmup, config.total, last_epoch=last_epoch, min_lr_rate=end, warmup_lr_rate=start
    )


def polynomial(config: ScheduleConfig, optimizer: Any, last_epoch: int = -1) -> Any:
    return optimization.get_polynomial_decay_schedule_with_warmup(
        optimizer, config.warmup, config.total, config.end, config.power, last_epoch
    )


def restarts(config: ScheduleConfig, optimizer: Any, last_epoch: int = -1) -> Any:
    return optimization.get_cosine_with_hard_restarts_schedule_with_warmup(
        optimizer, config.warmup, config.total, config.cycles, last_epoch
    )


def inverse_sqrt(config: ScheduleConfig, optimizer: Any, last_epoch: int = -1) -> Any:
    # The documented default timescale is the warmup length, or 10,000 with no warmup. Pass None to test it.
    timescale = None if config.decay == (config.warmup or 10_000) else config.decay
    return optimization.get_inverse_sqrt_schedule(optimizer, config.warmup, timescale, last_epoch)


def has_decay_types() -> bool:
    schedule = getattr(optimization, "get_wsd_schedule", None)
    return schedule is not None and "decay_type" in inspect.signature(schedule).parameters


def wsd_options(config: ScheduleConfig) -> dict[str, Any]:
    if config.shape != "cosine" and not has_decay_types():
        raise Unsupported("this release decays along a cosine only")
    return {
        "num_stable_steps": config.stable,
        "num_decay_steps": config.decay,
        "min_lr_ratio": config.end / config.peak if config.peak else 0.0,
        **({} if config.shape == "cosine" else {"decay_type": config.shape.replace("one-minus", "1")}),
    }


def warmup_stable_decay(config: ScheduleConfig, optimizer: Any, last_epoch: int = -1) -> Any:
    return optimization.get_wsd_schedule(optimizer, config.warmup, last_epoch=last_epoch, **wsd_options(config))


def cosine_rise_and_decay(config: ScheduleConfig, optimizer: Any, last_epoch: int = -1) -> Any:
    """Use a cosine warmup, and pass the total number of steps instead of the stable phase's length."""
    if not has_decay_types():
        raise Unsupported("this release warms up along a line only")
    ratio = config.end / config.peak if config.peak else 0.0
    return optimization.get_wsd_schedule(
        optimizer,
        config.warmup,
        config.decay,
        config.total,
        warmup_type="cosine",
        min_lr_ratio=ratio,
        last_epoch=last_epoch,
    )


def _subject(
    name: str, make: Callable[..., Any], shape: Any, takes: str, tied: Any = None, **variant: Any
) -> ScheduleSubject:
    return ScheduleSubject(
        f"transformers.{name}",
        partial(Training, make),
        shape,
        ScheduleVariant(**variant),
        framework=TORCH,
        modes=(Mode("eager", effort=0.5),),
        domain=Domain(("peak", "other_peaks", "warmup", *takes.split()), tied=tied or {}),
        requires=(f"transformers.optimization.{name.partition(':')[0]}",),
    )


# get_wsd_schedule's warmup is documented to start from the end rate, or from zero in releases without decay_type.
FROM_THE_END = END_AS_RATIO | ({"start": lambda c: c.end} if has_decay_types() else {})
_MIN_LR = "get_cosine_with_min_lr_schedule_with_warmup"

SUBJECTS = [
    _subject("get_constant_schedule_with_warmup", constant, "constant", ""),
    _subject("get_linear_schedule_with_warmup", linear, "linear", "decay"),
    _subject("get_cosine_schedule_with_warmup", cosine, "cosine", "decay", after_end="rebound"),
    _subject(f"{_MIN_LR}:min_lr", cosine_with_min_lr, "cosine", "decay end", after_end="rebound"),
    _subject(f"{_MIN_LR}:rate", cosine_with_min_lr_rate, "cosine", "decay end", END_AS_RATIO, after_end="rebound"),
    _subject(
        f"{_MIN_LR}_lr_rate",
        cosine_from_step_one,
        "cosine",
        "decay end",
        after_end="rebound",
        warmup_offset=1,
        decay_offset=1,
    ),
    _subject(
        f"{_MIN_LR}_lr_rate:warmup_lr_rate",
        cosine_from_a_rate,
        "cosine",
        "start decay end",
        # A warmup of one step would have to be at both the start and the peak.
        END_AS_RATIO
        | {"start": lambda c: c.start if c.peak else 0.0, "warmup": lambda c: 2 if c.warmup == 1 else c.warmup},
        after_end="rebound",
        warmup_extra=-1,
        decay_offset=1,
    ),
    _subject(
        "get_polynomial_decay_schedule_with_warmup",
        polynomial,
        "polynomial",
        "decay end power",
        {"end": lambda c: 0.0 if c.end == c.peak else c.end},
    ),
    _subject(
        "get_cosine_with_hard_restarts_schedule_with_warmup",
        restarts,
        "restarts",
        "decay cycles",
        {"cycles": lambda c: c.cycles or 3},
    ),
    _subject("get_inverse_sqrt_schedule", inverse_sqrt, "inverse-sqrt", "", {"decay": lambda c: c.warmup or 10_000}),
    _subject("get_inverse_sqrt_schedule:timescale", inverse_sqrt, "inverse-sqrt", "decay"),
    _subject("get_wsd_schedule:cosine", warmup_stable_decay, "cosine", "stable decay end", FROM_THE_END),
    _subject("get_wsd_schedule:linear", warmup_stable_decay, "linear", "stable decay end", FROM_THE_END),
    _subject("get_wsd_schedule:1-sqrt", warmup_stable_decay, "one-minus-sqrt", "stable decay end", FROM_THE_END),
    _subject(
        "get_wsd_schedule:cosine-warmup",
        cosine_rise_and_decay,
        "cosine",
        "stable decay end",
        FROM_THE_END,
        warmup_curve="cosine",
    ),
]
