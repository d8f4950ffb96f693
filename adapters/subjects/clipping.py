"""The interface of an adapter for gradient clipping."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from stepspec.adapters.domain import Domain
from stepspec.adapters.subjects.base import Subject, Tensor
from stepspec.reference.parameters import ClipConfig, ClipKind, ClipVariant


class Clipped(NamedTuple):
    """What a `ClippingSubject`'s `clip` returns.

    Args:
        grads: A list of the clipped leaves, in the order given, with None for None. Do not cast them: their dtype
            is checked.
        norm: The norm before clipping, as the library returned it. Required if the subject has `returns_norm`.

    Example:
        >>> grad = np.array([6.0, 8.0])
        >>> Clipped([grad / 2], norm=float(np.linalg.norm(grad)))
        Clipped(grads=[array([3., 4.])], norm=10.0)
    """

    grads: Sequence[Tensor]
    norm: Tensor = None


@dataclass(frozen=True)
class ClippingSubject(Subject):
    """A gradient clipper. For a plain function, `clipping_function` is shorter.

    The rules about a feature whose flag is False are `unsupported`. See `Subject` for the shared arguments.

    Args:
        clip: Called once for each case as `clip(config, grads, weights, mode)`, and returns a `Clipped`. `config` is a
            `ClipConfig`. `grads` is a list of leaves of any shape, which it may change in place. `weights` has a
            parameter for each leaf: zeros, unless `kind` is "adaptive". `mode` is the name of the `Mode`.
        kind: What is clipped: the "global-norm", each leaf's norm ("tensor-norm") or root mean square ("tensor-rms"),
            each "value", or each unit's norm relative to that of its weights ("adaptive").
        variant: Its conventions, such as an epsilon that it adds to the norm.
        domain: By default, the suite chooses only `threshold`.
        returns_norm: The library returns the norm, and `clip` puts it in `Clipped.norm`.
        sparse: A leaf may be the framework's sparse gradient, which for NumPy is a `Sparse`.
        mixed_dtypes: The leaves of one call may have different dtypes.
        takes_iterator: `weights` may be an iterator, as `model.parameters()` is. `clip` must then give the library an
            iterator too.
        takes_none: A leaf may be None, for a parameter with no gradient, and `grads` may be empty.

    Example:
        >>> def clip(config, grads, weights, mode):
        ...     norm = float(np.sqrt(sum(np.sum(np.square(grad, dtype=np.float64)) for grad in grads)))
        ...     factor = config.threshold / norm if norm > config.threshold else 1.0
        ...     return Clipped([grad * factor for grad in grads], norm)
        >>> subject = ClippingSubject("my.clip", clip, returns_norm=True, takes_none=False, dtypes=("float32",))
        >>> subject.clip(ClipConfig(threshold=5.0), [np.float32([6, 8])], [np.float32([0, 0])], "eager")
        Clipped(grads=[array([3., 4.], dtype=float32)], norm=10.0)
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
