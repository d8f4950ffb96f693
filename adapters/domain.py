"""The parameters that a subject accepts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from types import SimpleNamespace
from typing import Any, TypeVar

from stepspec.reference.parameters import Placement

Config = TypeVar("Config")

# The tie of a schedule whose end is given as a share of its peak.
END_AS_RATIO: dict[str, Callable[[Any], object]] = {"end": lambda c: c.end if c.peak else 0.0}


@dataclass(frozen=True)
class Domain:
    """Which fields of an area's config the suite may choose. The others stay at their defaults.

    `takes` names the free fields, `fixed` sets some to a constant, `bounds` holds free ones to a closed range, and
    `tied` computes some from the rest, in the order given. A case is left out unless each field in `choices` has one
    of the values given there.
    """

    takes: tuple[str, ...] = ()
    fixed: Mapping[str, object] = field(default_factory=dict)
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    tied: Mapping[str, Callable[[Any], object]] = field(default_factory=dict)
    choices: Mapping[str, Sequence[object]] = field(default_factory=dict)

    @property
    def named(self) -> tuple[str, ...]:
        """Every field that the subject uses."""
        return (*self.takes, *self.fixed, *self.bounds, *self.tied, *self.choices)

    @property
    def free(self) -> tuple[str, ...]:
        """The fields that the suite chooses."""
        return tuple(dict.fromkeys((*self.takes, *self.bounds, *self.choices)))

    def sharded(self, *placements: Placement) -> "Domain":
        """This domain for a subject whose leaves can lie on the ranks in these ways. They stand in for any other."""

        def possible(config: Any) -> tuple[Placement, ...]:
            return config.placements if set(config.placements) <= set(placements) else placements

        return replace(self, takes=(*self.takes, "placements", "rank"), tied={**self.tied, "placements": possible})

    def fit(self, config: Config) -> Config | None:
        """The nearest config inside the domain, or None if that is no valid config."""
        kind: Any = type(config)
        values: dict[str, Any] = {entry.name: entry.default for entry in fields(kind)}
        values |= {name: getattr(config, name) for name in self.free}
        values |= self.fixed
        for name, (low, high) in self.bounds.items():
            if values[name] is not None:
                values[name] = min(max(values[name], low), high)
        for name, tie in self.tied.items():
            values[name] = tie(SimpleNamespace(**values))
        if any(values[name] not in allowed for name, allowed in self.choices.items()):
            return None
        try:
            fitted: Config = kind(**values)
        except ValueError:
            return None
        return fitted

    def require_fields_of(self, config_type: Any) -> None:
        known = [entry.name for entry in fields(config_type)]
        if isinstance(self.takes, str):
            raise ValueError(f"takes must be a tuple of names, such as ({self.takes!r},)")
        for name in self.named:
            if name not in known:
                hint = "".join(f"; did you mean {near!r}?" for near in get_close_matches(name.lower(), known, 1))
                has = f"{config_type.__name__} has only {', '.join(known)}"
                raise ValueError(f"the domain names {name!r}, but {has}{hint}")
