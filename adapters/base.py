"""What every kind of subject shares: its common fields, its modes, and the exceptions that an adapter raises."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, TypeAlias, get_origin

from stepspec.adapters.domain import Domain
from stepspec.adapters.frameworks import NUMPY, Framework, kind_of
from stepspec.reference.formats import DTYPES, DType
from stepspec.reference.parameters import require, require_choices

# An array of the subject's framework. Those that an adapter is given are its own copies.
Tensor: TypeAlias = Any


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
