"""The interface of an adapter for a training loop, which the areas `accumulation` and `step` share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from stepspec.adapters.subjects import Subject, Tensor
from stepspec.reference.formats import DType
from stepspec.reference.parameters import StepConfig, StepVariant, require

# The fields of `StepConfig` that most loops take.
TAKES = ("accumulate", "optimizer", "rate", "rate_factor", "clip_norm")
TAKES_A_SCALE = (*TAKES, "loss_scale", "growth_interval")


class Batch(NamedTuple):
    """A micro-batch of `size` examples whose true gradient is `grads`.

    Before it, `resume` asks for the run to be saved and continued by new objects; `zero_weights` for the weights to be
    set to zero, as when they are reloaded after a NaN; and `interlude` for whatever else the loop can do between two
    micro-batches, such as evaluating and writing a checkpoint. The loop leaves an `absent` one out: it has no loss.
    """

    grads: list[Tensor]
    size: int = 1
    resume: bool = False
    zero_weights: bool = False
    interlude: bool = False
    absent: bool = False


class Progress(NamedTuple):
    """The weights after a micro-batch, and whichever of the rest the library reports.

    `skipped` concerns this micro-batch, `counter` is its count of optimizer steps, and `average` its averaged weights.
    """

    weights: Sequence[Tensor]
    skipped: Tensor = None
    counter: Tensor = None
    scale: Tensor = None
    average: Sequence[Tensor] | None = None


@dataclass(frozen=True)
class TrainingSubject(Subject):
    """`train(config, weights, batches, mode)` yields the progress after each micro-batch.

    `reports` names the fields of `Progress` that it fills beside the weights. `resumes` says where it can be saved.
    It is given sizes, interludes and absent batches only if it takes them. With `masters`, it keeps a float32 copy of
    half-precision weights.
    """

    config_type = StepConfig

    train: Callable[[StepConfig, list[Tensor], list[Batch], str], Iterable[Progress]]
    variant: StepVariant = field(default_factory=StepVariant)
    dtypes: tuple[DType, ...] = field(default=("float32",), kw_only=True)
    takes_sizes: bool = False
    reports: tuple[str, ...] = ()
    resumes: Literal["never", "between-windows", "anywhere"] = "never"
    takes_interludes: bool = False
    takes_absent: bool = False
    masters: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        named = self.domain.named
        for name in ("momentum", "second_momentum", "weight_decay"):
            if name in named and "optimizer" not in named:
                raise ValueError(
                    f"the domain names {name!r}, which plain SGD ignores; say which optimizer the loop has, as with "
                    "fixed={'optimizer': 'momentum'} or choices={'optimizer': ('sgd', 'adamw')}"
                )


@dataclass(frozen=True)
class AccumulationSubject(TrainingSubject):
    """A loop that accumulates, with no loss scale."""

    area = "accumulation"


@dataclass(frozen=True)
class StepSubject(TrainingSubject):
    """A loop that skips the steps that overflow, with or without a loss scale."""

    area = "step"

    def __post_init__(self) -> None:
        super().__post_init__()
        overflow = self.variant.overflow
        require(
            overflow != "propagate", "overflow", overflow, "a way of skipping; use an AccumulationSubject otherwise"
        )
