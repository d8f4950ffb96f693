"""The interface of an adapter: one kind of subject for each piece of a step."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias, get_origin

from stepspec.adapters.domain import Domain
from stepspec.adapters.frameworks import NUMPY, Framework, kind_of
from stepspec.reference.formats import DTYPES, DType
from stepspec.reference.parameters import (
    ClipConfig,
    ClipKind,
    ClipVariant,
    NoiseConfig,
    NoiseStatus,
    NoiseVariant,
    ScalerConfig,
    ScalerVariant,
    ScheduleConfig,
    ScheduleVariant,
    Shape,
    require,
    require_choices,
)

# An array of the subject's framework. Those that an adapter is given are its own copies.
Tensor: TypeAlias = Any
# The name under which a `file.py` target is imported.
ADAPTER_FILE_MODULE = "_adapter_file"


class Unsupported(Exception):
    """Raised by an adapter, with the reason, when the library lacks the feature, dtype or kernel in hand."""


class Rejected(Exception):
    """The library refused a configuration on purpose."""


class GaveUp(Exception):
    """The scaler ended the run on purpose, because it could back off no further."""


class RankLost(Exception):
    """A rank died or deadlocked. The arguments are the symptom, "crash" or "hang", and what happened."""


@dataclass(frozen=True)
class Mode:
    """One way of executing a subject. `effort` scales the number of generated cases, for modes that are slow."""

    name: str
    compiled: bool = False
    effort: float = 1.0

    @property
    def slow(self) -> bool:
        return self.compiled or self.effort < 0.25


EAGER = Mode("eager")


@dataclass(frozen=True)
class Subject:
    """One callable or class under test.

    `requires` holds dotted names, such as "optax.sgdr_schedule": a release that lacks one is `unsupported`.
    `rejects` holds the exceptions by which the library refuses a configuration. `shims` says where the adapter lifts
    a check or uses a private name, and `cpu_shims` where it does so on a CPU alone. `environment` names the variables
    that a repro script must set as they are now.
    """

    area: ClassVar[str]
    config_type: ClassVar[type]

    name: str
    framework: Framework = field(default=NUMPY, kw_only=True)
    dtypes: tuple[DType, ...] = field(default=DTYPES, kw_only=True)
    modes: tuple[Mode, ...] = field(default=(EAGER,), kw_only=True)
    domain: Domain = field(default=Domain(), kw_only=True)
    requires: tuple[str, ...] = field(default=(), kw_only=True)
    rejects: tuple[type[Exception], ...] = field(default=(Rejected, ValueError), kw_only=True)
    shims: tuple[str, ...] = field(default=(), kw_only=True)
    cpu_shims: tuple[str, ...] = field(default=(), kw_only=True)
    environment: tuple[str, ...] = field(default=(), kw_only=True)

    def shims_on(self, device: str) -> tuple[str, ...]:
        return self.shims + (self.cpu_shims if kind_of(device) == "cpu" else ())

    def __post_init__(self) -> None:
        require_choices(self)
        valid_dtypes = bool(self.dtypes) and set(self.dtypes) <= set(DTYPES)
        require(valid_dtypes, "dtypes", self.dtypes, f"a tuple of some of {', '.join(DTYPES)}")
        valid_modes = bool(self.modes) and all(isinstance(mode, Mode) for mode in self.modes)
        require(valid_modes, "modes", self.modes, "a tuple of one Mode or more")
        require(isinstance(self.name, str) and bool(self.name.strip()), "name", self.name, "some text")
        for entry in fields(self):
            kind, value = entry.type, getattr(self, entry.name)
            if isinstance(kind, type) and kind is not bool:
                require(isinstance(value, kind), entry.name, value, f"a {kind.__name__}")
            elif get_origin(kind) is Callable:
                require(callable(value), entry.name, value, "a function or a class")
        self.domain.require_fields_of(self.config_type)


class Clipped(NamedTuple):
    """The clipped gradients, and the norm that the library returned, if it returns one."""

    grads: Sequence[Tensor]
    norm: Tensor = None


@dataclass(frozen=True)
class ClippingSubject(Subject):
    """`clip(config, grads, weights, mode)`. Weights are zeros unless the kind is adaptive.

    If `takes_none`, a gradient may be None, or there may be none. If `takes_iterator`, `weights` is sometimes an
    iterator, and the library must then be given one too.
    """

    area = "clipping"
    config_type = ClipConfig

    clip: Callable[[ClipConfig, list[Tensor], list[Tensor], str], Clipped]
    kind: ClipKind = "global-norm"
    variant: ClipVariant = field(default_factory=ClipVariant)
    domain: Domain = field(default=Domain(takes=("threshold",)), kw_only=True)
    returns_norm: bool = False
    sparse: bool = False
    mixed_dtypes: bool = True
    takes_iterator: bool = False
    takes_none: bool = True


class Stepped(NamedTuple):
    """The weights and the scale after a step, and whether the library said that it skipped (None if it is silent)."""

    weights: Sequence[Tensor]
    scale: Tensor
    skipped: Tensor = None


class Scaler(Protocol):
    """A loss scaler around plain SGD at rate 1.

    It may also have `save()`, and `load(saved)`, which a newly built scaler is given; and for the benchmarks
    `unscale(scaled_grads)`, which returns the true gradients and whether they are finite, and updates no weight.
    """

    def step(self, grads: list[Tensor]) -> Stepped:
        """Scale the loss `sum(weights * grads)`, differentiate it in the dtype of `grads`, and update or skip."""


@dataclass(frozen=True)
class LossScaleSubject(Subject):
    """`build(config, weights, mode)`. `gives_up` holds the exceptions by which the library aborts at its floor.

    One that `tracks_only` is told whether the gradients are finite, moves its scale, and returns no weights.
    """

    area = "loss-scale"
    config_type = ScalerConfig

    build: Callable[[ScalerConfig, list[Tensor], str], Scaler]
    variant: ScalerVariant = field(default_factory=ScalerVariant)
    domain: Domain = field(default=Domain(takes=("initial_scale", "growth_interval")), kw_only=True)
    gives_up: tuple[type[Exception], ...] = (GaveUp,)
    tracks_only: bool = False


class Schedule(Protocol):
    """A schedule driving plain SGD.

    It may also have `seek(step)`, to jump there; `save()`, and `load(saved)`, which a newly built schedule is given;
    and `load_at(saved, step)`, where the library can be rebuilt from a step number.
    """

    def update(self) -> Sequence[Tensor]:
        """Apply one update to a zero weight with a gradient of -1 in each group, and return the weights."""


@dataclass(frozen=True)
class ScheduleSubject(Subject):
    """`build(config, weight, mode)`, where `weight` is a zero of the dtype to compute in."""

    area = "schedule"
    config_type = ScheduleConfig

    build: Callable[[ScheduleConfig, Tensor, str], Schedule]
    shape: Shape = "cosine"
    variant: ScheduleVariant = field(default_factory=ScheduleVariant)
    dtypes: tuple[DType, ...] = field(default=("float64",), kw_only=True)
    domain: Domain = field(default=Domain(takes=("peak", "start", "end", "warmup", "decay")), kw_only=True)
    seeks: bool = False


class MicroBatch(NamedTuple):
    """The mean gradient of `size` examples."""

    grads: list[Tensor]
    size: int = 1


class Reading(NamedTuple):
    """What the library reports after a window: as many of these as it has, and None for the rest."""

    scale: Tensor = None
    signal: Tensor = None
    noise: Tensor = None
    status: NoiseStatus | None = None


@dataclass(frozen=True)
class NoiseScaleSubject(Subject):
    """`measure(config, windows, mode)` yields a reading after each window of micro-batches.

    Micro-batch i of a window belongs to replica `i % config.replicas`. Unless `takes_sizes`, every size is 1.
    """

    area = "noise-scale"
    config_type = NoiseConfig

    measure: Callable[[NoiseConfig, list[list[MicroBatch]], str], Iterable[Reading]]
    variant: NoiseVariant = field(default_factory=NoiseVariant)
    takes_sizes: bool = False
