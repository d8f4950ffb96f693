"""Dataclasses to and from plain data that is strict JSON, with every float kept bit for bit.

msgspec checks the types, builds the dataclasses and writes their schema. This module adds what our formats need beyond
that: NaN and infinity, integers that stay integers, choices in any letter case, and an error for an unknown key, which
msgspec would drop.
"""

import json
import math
import re
import struct
import sys
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec.inspect import (
    AnyType,
    DataclassType,
    DictType,
    FloatType,
    LiteralType,
    StrType,
    TupleType,
    Type,
    UnionType,
    VarTupleType,
    type_info,
)

from stepspec.conformance.util.errors import near_miss

Decoded = TypeVar("Decoded")

# JSON has no NaN or infinity, so they are written as {"$float": "inf"} and {"$float": "nan:7ff8000000000000"}.
_TAG = "$float"
_TAGGED_SCHEMA = {
    "type": "object",
    "properties": {_TAG: {"type": "string", "pattern": "^(-?inf|nan:[0-9a-f]{16})$"}},
    "required": [_TAG],
    "additionalProperties": False,
}


class DecodeError(ValueError):
    """The data does not have the expected form. The message starts with the path to the bad value."""

    def __init__(self, place: str, problem: str):
        super().__init__(f"{place.lstrip('.') or 'top level'}: {problem}")


def encode(value: Any, *, defaults: bool = True) -> Any:
    """Convert a value to plain JSON data. If `defaults` is false, fields at their default value are left out."""
    if is_dataclass(value):
        return {
            field.name: encode(getattr(value, field.name), defaults=defaults)
            for field in fields(value)
            if defaults or repr(getattr(value, field.name)) != repr(field.default)
        }
    if isinstance(value, dict):
        return {key: encode(item, defaults=defaults) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode(item, defaults=defaults) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {_TAG: f"nan:{struct.pack('>d', value).hex()}" if math.isnan(value) else str(float(value))}
    return value


def decode(kind: type[Decoded], data: Any, place: str = "") -> Decoded:
    """Build an instance of `kind` from plain data. `place` names the data in an error."""
    try:
        value: Decoded = _with_integers(msgspec.convert(_normalised(data, _type_info(kind), place), kind), data)
    except msgspec.ValidationError as error:
        # msgspec ends its message with the path, unless that is the top level.
        problem, path = re.findall(r"\A(.*?)(?: - at `\$([\w.\[\]]+)`)?\Z", str(error), re.S)[0]
        raise DecodeError(place + path, _reworded(problem, data, path)) from error
    return value


def schema_of(kind: type, version_key: str, version: int) -> dict[str, Any]:
    """The JSON Schema of what `encode` writes for a file whose `version_key` holds `version`."""
    definitions = json.loads(json.dumps(msgspec.json.schema(kind)["$defs"]), object_hook=_as_encoded)
    root = definitions.pop(kind.__name__) | {"title": f"stepspec {kind.__name__.lower()}, version {version}"}
    root["properties"][version_key] = {"const": version}
    definitions["Float"] = {"anyOf": [{"type": "number"}, _TAGGED_SCHEMA]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": definitions}


_type_info: Callable[[Any], Type] = cache(type_info)


def _normalised(data: Any, expected: Type, place: str) -> Any:
    """Prepare data for msgspec: decode tagged floats, match choices and reject unknown keys. msgspec checks types."""
    match data, expected:
        case {"$float": text, **others}, _ if not others:
            return _untagged(text, place)
        case int(), _ if abs(data) > sys.float_info.max:
            raise DecodeError(place, "must be a number that a float can hold")
        case str(), UnionType(types=members) if StrType() in members:
            return data
        case _, UnionType(types=(first, *_)):
            return _normalised(data, first, place)
        case str(), LiteralType(values=choices):
            return _choice(data, [str(choice) for choice in choices], place)
        case str(), _ if not isinstance(expected, StrType | AnyType):
            # msgspec will refuse it, but would crash on a lone surrogate first.
            return ascii(data)
        case dict(), DataclassType():
            types = {field.name: field.type for field in expected.fields}
            if unknown := [key for key in data if key not in types]:
                hint = near_miss(unknown[0], types) or f"the keys are {', '.join(types)}"
                raise DecodeError(place, f"unknown key {unknown[0][:60]!r}; {hint}")
            return {key: _normalised(item, types[key], f"{place}.{key}") for key, item in data.items()}
        case dict(), DictType(value_type=DataclassType(cls=kind)):
            # One by one, since msgspec's errors do not name a dict's key.
            return {key: decode(kind, item, f"{place}.{key}") for key, item in data.items()}
        case dict(), DictType(value_type=StrType() | FloatType() as inner):
            scalar = str if isinstance(inner, StrType) else float
            return {key: decode(scalar, item, f"{place}.{key}") for key, item in data.items()}
        case dict(), _:
            return {key: _normalised(item, AnyType(), f"{place}.{key}") for key, item in data.items()}
        case list(), TupleType(item_types=(item_type, *_)) | VarTupleType(item_type=item_type):
            return [_normalised(item, item_type, f"{place}[{index}]") for index, item in enumerate(data)]
        case list(), _:
            return [_normalised(item, AnyType(), f"{place}[{index}]") for index, item in enumerate(data)]
    return data


def _with_integers(value: Any, data: Any) -> Any:
    """Restore the integers that msgspec turned into floats, since libraries treat 1 and 1.0 differently."""
    if is_dataclass(value):
        for key, item in data.items():
            object.__setattr__(value, key, _with_integers(getattr(value, key), item))
    if isinstance(value, tuple):
        return tuple(map(_with_integers, value, data))
    if isinstance(value, dict):
        return {key: _with_integers(item, data[key]) for key, item in value.items()}
    return data if type(data) is int else value


def _reworded(problem: str, data: Any, path: str) -> str:
    """Put msgspec's message in the words of someone who edits a TOML file, with the value that lies at `path`."""
    if missing := re.match(r"Object missing required field `(.*)`", problem):
        return f"the key {missing[1]!r} is missing"
    if not (expected := re.match(r"Expected `(.*?)`(?: of length (\d+))?", problem)):
        return problem
    for key, index in re.findall(r"\.(\w+)|\[(\d+)]", path):
        data = data[key or int(index)]
    wanted = expected[1].removesuffix(" | null")
    wanted = {"array": "a list", "object": "a table"}.get(wanted, f"of type {wanted}")
    return f"must be {wanted}{f' of {expected[2]}' if expected[2] else ''}, not {repr(data)[:60]}"


def _choice(given: str, choices: list[str], place: str) -> str:
    if found := next((choice for choice in choices if choice.lower() == given.lower()), None):
        return found
    problem = f"must be one of {', '.join(map(repr, choices))}, not {given[:60]!r}"
    raise DecodeError(place, "; ".join(filter(None, [problem, near_miss(given, choices)])))


def _untagged(text: Any, place: str) -> float:
    try:
        return float(struct.unpack(">d", bytes.fromhex(text[4:]))[0] if text.startswith("nan:") else text)
    except (AttributeError, ValueError, struct.error) as error:
        raise DecodeError(place, f"{text!r} is no float") from error


def _as_encoded(schema: dict[str, Any]) -> dict[str, Any]:
    """Adjust one schema object to match our format: floats may be tagged, and extra keys are not allowed."""
    if schema.get("type") == "number":
        return {"$ref": "#/$defs/Float"}
    return schema | {"additionalProperties": False} if "properties" in schema else schema
