"""The named edge cases with their acceptable results, as data that needs no Python."""

from collections.abc import Collection
from dataclasses import field, make_dataclass
from types import GenericAlias
from typing import Any

from stepspec.conformance.areas.catalog import AREAS
from stepspec.conformance.core.spec import SPEC_VERSION
from stepspec.conformance.util.serialization import schema_of

FORMAT_VERSION = 1

# An area's key is optional, so that a file stays valid when a later release adds an area.
Vectors = make_dataclass(
    "Vectors",
    [
        ("format_version", int),
        ("spec_version", str),
        *(
            (area.module_name, GenericAlias(tuple, (area.vector_type, ...)), field(default=()))
            for area in AREAS.values()
        ),
    ],
    frozen=True,
)
Vectors.__doc__ = (
    "Each real number, in a `config` too, is the 16 hex digits of an IEEE 754 binary64. Bounds include their ends."
)


def vectors(names: Collection[str]) -> Any:
    """The vectors of these areas. The other areas' lists are empty."""
    made = {area.module_name: tuple(area.vectors(area)) for area in AREAS.values() if area.name in names}
    return Vectors(FORMAT_VERSION, SPEC_VERSION, **made)


def schema() -> dict[str, Any]:
    return schema_of(Vectors, "format_version", FORMAT_VERSION)
