"""The adapters beside this file, each with one input changed, so that every area has failures."""

from dataclasses import replace

import accumulation_adapter
import clipping_adapter
import loss_scale_adapter
import noise_scale_adapter
import schedule_adapter
import step_adapter

[CLIPPER], [SCALER], [SCHEDULE] = clipping_adapter.SUBJECTS, loss_scale_adapter.SUBJECTS, schedule_adapter.SUBJECTS
[METER], [ACCUMULATION], [STEP] = noise_scale_adapter.SUBJECTS, accumulation_adapter.SUBJECTS, step_adapter.SUBJECTS


def clip(config, *rest):
    return CLIPPER.clip(replace(config, threshold=min(config.threshold, 2.0)), *rest)


def build_scaler(config, *rest):
    return SCALER.build(replace(config, growth_interval=config.growth_interval + 1), *rest)


def build_schedule(config, *rest):
    return SCHEDULE.build(replace(config, start=int(config.start)), *rest)


def measure(config, windows, mode):
    return METER.measure(config, [[batch._replace(size=1) for batch in window] for window in windows], mode)


def accumulate(config, weights, batches, mode):
    return ACCUMULATION.train(config, weights, [batch._replace(size=1) for batch in batches], mode)


def step(config, *rest):
    return STEP.train(replace(config, clip_norm=None), *rest)


SUBJECTS = [
    replace(CLIPPER, name="faulty.clip", clip=clip, dtypes=("float32",)),
    replace(SCALER, name="faulty.Scaler", build=build_scaler),
    replace(SCHEDULE, name="faulty.rate", build=build_schedule),
    replace(METER, name="faulty.estimate", measure=measure, dtypes=("float32",)),
    replace(ACCUMULATION, name="faulty.accumulate", train=accumulate),
    replace(STEP, name="faulty.step", train=step),
]
