"""Which cases each rule about a training loop covers. One cause should fail one rule."""

from stepspec.adapters import TrainingSubject
from stepspec.conformance.rule import Covers
from stepspec.conformance.training.case import TrainCase, TrainSetting
from stepspec.conformance.training.expected import MOST_ORDINARY_MICRO_BATCHES

LARGEST_ORDINARY = 16.0


def traits(setting: TrainSetting, case: TrainCase) -> set[str]:
    """The features that a case has. The "impossible" ones are beyond the subject, and no rule covers them."""
    config, subject, batches = case.config, setting.subject, case.each_batch()
    sizes = any(micro.size != 1 for micro in batches)
    resumes = [index for index, micro in enumerate(batches) if micro.resume]
    mid_window = any(index % config.accumulate for index in resumes)
    found = {
        "accumulates": config.accumulate > 1,
        "long": config.accumulate > MOST_ORDINARY_MICRO_BATCHES,
        "short-window": len(batches) % config.accumulate != 0,
        "sizes": sizes,
        "overflow": any(micro.poison is not None for micro in batches),
        "range": any(micro.times > LARGEST_ORDINARY for micro in batches),
        "mixed": case.mixed,
        "clips": config.clip_norm is not None,
        "schedule": config.rate_factor != 1,
        "stateful": config.optimizer != "sgd",
        "average": config.average is not None,
        "shared": config.optimizers > 1,
        "zero-rate": config.rate == 0,
        "resume": bool(resumes),
        "interlude": any(micro.interlude for micro in batches),
        "absent": any(micro.absent for micro in batches),
        "impossible sizes": sizes and not subject.takes_sizes,
        "impossible resume": bool(resumes)
        and (subject.resumes == "never" or (mid_window and subject.resumes != "anywhere")),
    }
    return {trait for trait, has in found.items() if has}


def covers(*required: str, allowed: tuple[str, ...] = ()) -> Covers[TrainSetting, TrainCase]:
    return Covers(traits, required, allowed)


def lacks_resume(subject: TrainingSubject) -> str | None:
    return "no way to save it" if subject.resumes == "never" else None
