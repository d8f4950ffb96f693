"""Megatron Core's `OptimizerParamScheduler`, observed through `torch.optim.SGD`."""

from functools import partial
from typing import Any

import torch
from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler

from stepspec.adapters import TORCH, Domain, ScheduleConfig, ScheduleSubject, ScheduleVariant, Tensor
from stepspec.adapters.torch.schedule import update_from_zero


class Training:
    def __init__(self, own_ends: bool, config: ScheduleConfig, weight: Tensor, mode: str):
        groups: list[dict[str, Any]] = [{"params": [weight]}]
        for peak in config.other_peaks:
            end = {"min_lr": config.end * peak / config.peak} if own_ends else {}
            groups.append({"params": [weight.clone()], "max_lr": peak, **end})
        self.optimizer = torch.optim.SGD(groups)
        style = {"inverse-sqrt": "inverse-square-root", "one-minus-sqrt": "minus_sqrt"}.get(config.shape, config.shape)
        self.make = partial(
            OptimizerParamScheduler,
            self.optimizer,
            init_lr=config.start,
            max_lr=config.peak,
            min_lr=config.end,
            lr_warmup_steps=config.warmup,
            # The scheduler requires a length even for the decay styles that have no end.
            lr_decay_steps=2**40 if config.total is None else config.total,
            lr_decay_style="WSD" if config.stable or config.shape == "one-minus-sqrt" else style,
            wsd_decay_steps=config.decay,
            lr_wsd_decay_style=style,
            start_wd=0.0,
            end_wd=0.0,
            wd_incr_steps=1,
            wd_incr_style="constant",
        )
        self.scheduler = self.make()

    def update(self) -> list[Tensor]:
        weights = update_from_zero(self.optimizer)
        self.scheduler.step(1)
        return weights

    def seek(self, step: int) -> None:
        self.scheduler.step(step - self.scheduler.num_steps)

    def save(self) -> Any:
        return self.scheduler.state_dict()

    def load(self, saved: Any) -> None:
        # By default the checkpoint's settings override the new run's. Start with different settings to check that.
        self.scheduler = self.make(
            max_lr=1e3, min_lr=1e2, lr_warmup_steps=0, lr_decay_steps=1, lr_decay_style="constant"
        )
        self.scheduler.load_state_dict(saved)


def _subject(shape: Any, takes: str, own_ends: bool = False, **limits: Any) -> ScheduleSubject:
    # init_lr is one rate for all groups, and may not be above the peak.
    tied = {"start": lambda c: 0.0 if c.other_peaks else min(c.start, c.peak)} | limits.pop("tied", {})
    return ScheduleSubject(
        f"megatron.core.OptimizerParamScheduler:{shape}{'-group-min_lr' * own_ends}",
        partial(Training, own_ends),
        shape,
        ScheduleVariant(group_end="ratio" if own_ends else "shared"),
        seeks=True,
        framework=TORCH,
        domain=Domain(("peak", "other_peaks", "start", "warmup", *takes.split()), tied=tied, **limits),
        rejects=(AssertionError,),
    )


SUBJECTS = [
    _subject("constant", ""),
    _subject("linear", "end stable decay"),
    _subject("linear", "end stable decay", own_ends=True),
    _subject("cosine", "end stable decay"),
    _subject("one-minus-sqrt", "end stable decay"),
    # With no warmup, Megatron decays as if the warmup were one step, which gives a different curve.
    _subject("inverse-sqrt", "end", bounds={"warmup": (1, 2**31)}, tied={"decay": lambda c: c.warmup}),
]
