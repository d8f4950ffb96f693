"""Large models and long histories, for the large cases of both areas."""

from stepspec.adapters import StepConfig
from stepspec.conformance.areas.training.case import Micro, TrainCase
from stepspec.conformance.core.large_cases import SizeLimits

# Exact in float32, and its powers stay normal numbers over the longest run.
SLOW_DECAY = 1 - 2.0**-9


def models(limits: SizeLimits, config: StepConfig, ending: tuple[Micro, ...]) -> dict[str, TrainCase]:
    return {name: TrainCase(config, ending, layout=layout) for name, layout in limits.layouts.items()}


def long_run(steps: int, config: StepConfig, ending: tuple[Micro, ...]) -> dict[str, TrainCase]:
    """A case that runs about `steps` ordinary micro-batches, in whole windows, and then `ending`."""
    return {"late in a run": TrainCase(config, (Micro(0.25, copies=steps // 12 * 12), *ending))}
