"""Everything that one result is judged in, and the only way in which checks reach a subject."""

import pkgutil
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from stepspec.adapters import GaveUp, Mode, RankLost, Rejected, Sparse, Subject, Tensor, Unsupported
from stepspec.adapters.frameworks import kind_of
from stepspec.adapters.subjects import ADAPTER_FILE_MODULE
from stepspec.conformance.core.profiles import Profile
from stepspec.conformance.util.errors import AdapterError, is_suite_module, one_line
from stepspec.reference.formats import BFLOAT16, Array, DType, Format, format_of

SubjectKind = TypeVar("SubjectKind", bound=Subject)
Returned = TypeVar("Returned")
# What a run gave and the devices that it was on, the least recently used first.
Traces = dict[str, tuple[Any, set[str]]]

# A user's file may hold the code under test as well as its adapter, so only these are taken for the adapter's.
_ADAPTER_MISTAKES = (NameError, AttributeError)


class MissingFeature(Unsupported):
    """No case of the rule can run, where `Unsupported` from an adapter may concern one case alone."""


class LibraryRaised(Exception):
    """The code under test raised `error`. Each check decides whether that breaks its rule."""

    def __init__(self, error: Exception):
        super().__init__(one_line(error))
        self.error = error


@dataclass(frozen=True)
class Setting(Generic[SubjectKind]):
    """`devices` collects where the subject's arrays really were, and a `outputs` all that it returned or raised.

    `imports` names the modules that register the device, and `traces` holds earlier runs for `recall.py`.
    """

    subject: SubjectKind
    dtype: DType
    mode: Mode
    profile: Profile
    device: str = "cpu"
    devices: set[str] = field(default_factory=set)
    outputs: list[Any] | None = None
    imports: tuple[str, ...] = ()
    traces: Traces | None = None

    @property
    def format(self) -> Format:
        return format_of(self.dtype)

    def call(self, function: Callable[..., Returned], *arguments: Any) -> Returned:
        """Call into the adapter, and tell the library's exceptions from the adapter's own."""
        try:
            return function(*arguments)
        except (Unsupported, RankLost):
            raise
        except Exception as error:
            if self._is_a_missing_kernel(error):
                raise Unsupported(f"no kernel on {self.device}: {one_line(error)}") from error
            frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
            # An error from a rank says where it was raised there.
            module = getattr(error, "raised_in", frame.f_globals.get("__name__", ""))
            ours = is_suite_module(module) and not isinstance(error, Rejected | GaveUp)
            # A library that imports a part of itself on first use, and cannot, has broken no rule.
            if (
                ours
                or isinstance(error, ImportError)
                or (module == ADAPTER_FILE_MODULE and type(error) in _ADAPTER_MISTAKES)
            ):
                raise AdapterError(f"{one_line(error)} ({frame.f_code.co_filename}, line {line})") from error
            self._note(error)
            raise LibraryRaised(error) from error

    def rejected(self, raised: LibraryRaised) -> bool:
        return isinstance(raised.error, (Rejected, *self.subject.rejects))

    def put(self, value: Array | Sparse) -> Tensor:
        """A copy of `value` on the subject's device."""
        framework = self.subject.framework
        return self._located(framework.from_sparse(value) if isinstance(value, Sparse) else framework.from_numpy(value))

    def get(self, value: Tensor, what: str) -> Array | Sparse:
        """A NumPy copy of something that the adapter returned."""
        array = self.subject.framework.to_numpy(self._located(value))
        if not isinstance(array, Sparse) and array.dtype.kind not in "biuf" and array.dtype != BFLOAT16.numpy:
            raise AdapterError(f"{what} must be a real array or number, not {repr(value)[:80]}")
        self._note(array)
        return array

    def get_number(self, value: Tensor, what: str) -> float:
        array = self.get(value, what)
        if isinstance(array, Sparse) or array.size != 1:
            raise AdapterError(f"{what} must be one number, not an array of shape {array.shape}")
        return float(array.astype(np.float64).reshape(()))

    def _is_a_missing_kernel(self, error: Exception) -> bool:
        """On a CPU every such error is judged, since the adapters declare the dtypes that it has."""
        words = self.subject.framework.missing_kernel_words
        return kind_of(self.device) != "cpu" and any(each in str(error) for each in words)

    def _note(self, seen: object) -> None:
        if self.outputs is not None:
            self.outputs.append(seen)

    def _located(self, value: Tensor) -> Tensor:
        if device := self.subject.framework.device_of(value):
            self.devices.add(device)
        return value


def expect_type(value: object, kind: type[Returned], source: str) -> Returned:
    if not isinstance(value, kind):
        raise AdapterError(f"{source} must give a {kind.__name__}, not a {type(value).__name__}")
    return value


def required_method(instance: object, name: str) -> Any:
    if not hasattr(instance, name):
        raise AdapterError(f"build must give an object with a method {name}, which a {type(instance).__name__} lacks")
    return getattr(instance, name)


def optional_method(instance: object, name: str, feature: str) -> Any:
    if not hasattr(instance, name):
        raise MissingFeature(f"no {feature} (the adapter has no {name} method)")
    return getattr(instance, name)


def absent_api(subject: Subject) -> str | None:
    for name in subject.requires:
        try:
            pkgutil.resolve_name(name)
        except (AttributeError, ImportError):
            return f"this release has no {name}"
    return None
