"""Dataclasses to and from plain data that is strict JSON, with every float kept bit for bit."""

import math
import struct
import sys
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from stepspec.conformance.util.errors import near_miss

Decoded = TypeVar("Decoded")

# JSON has no NaN or infinity, so they are written as {"$float": "inf"} and {"$float": "nan:7ff8000000000000"}.
_TAG = "$float"


class DecodeError(ValueError):
    """The data does not have the expected form. The message starts with the place."""


def encode(value: Any, *, defaults: bool = True) -> Any:
    """Plain data. Without `defaults`, fields that have their default value are left out."""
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
    """An instance of `kind`. Integers stay integers, since a rule tells 1 from 1.0."""
    return cast(Decoded, _decode(kind, data, place))


def _decode(kind: Any, data: Any, place: str) -> Any:
    if isinstance(data, dict) and list(data) == [_TAG]:
        data = _untag(data[_TAG], place)
    if type(data) is kind:
        return _within_range(data, place) if kind is int else data
    origin, arguments = _parts(kind)
    if kind is Any:
        if isinstance(data, dict):
            return _decode(dict[str, Any], data, place)
        return [_decode(Any, item, place) for item in data] if isinstance(data, list) else data
    if origin in (Union, UnionType):
        return _decode_either(arguments, data, place)
    if origin is Literal:
        return _decode_choice(arguments, data, place)
    if origin is tuple:
        _expect(isinstance(data, list), "a list", data, place)
        kinds = arguments[:1] * len(data) if arguments[-1] is Ellipsis else arguments
        _expect(len(kinds) == len(data), f"a list of {len(kinds)}", data, place)
        return tuple(_decode(kinds[index], item, f"{place}[{index}]") for index, item in enumerate(data))
    if origin is dict:
        _expect(isinstance(data, dict), "a table", data, place)
        return {key: _decode(arguments[1], item, f"{place}.{key}") for key, item in data.items()}
    if is_dataclass(kind):
        return _decode_record(kind, data, place)
    _expect(kind is float and type(data) is int, f"of type {kind.__name__}", data, place)
    return _within_range(data, place)


def _within_range(whole: int, place: str) -> int:
    _expect(abs(whole) <= sys.float_info.max, "a number that a float can hold", whole, place)
    return whole


@cache
def _parts(kind: Any) -> tuple[Any, tuple[Any, ...]]:
    return get_origin(kind), get_args(kind)


def _decode_choice(choices: tuple[Any, ...], data: Any, place: str) -> Any:
    for choice in choices:
        if type(choice) is type(data) and str(choice).lower() == str(data).lower():
            return choice
    hint = near_miss(data, map(str, choices)) if isinstance(data, str) else None
    problem = f"must be one of {', '.join(map(repr, choices))}, not {repr(data)[:60]}"
    raise _error(place, f"{problem}; {hint}" if hint else problem)


def _decode_either(kinds: tuple[Any, ...], data: Any, place: str) -> Any:
    if data is None and NoneType in kinds:
        return None
    *earlier, last = (kind for kind in kinds if kind is not NoneType)
    for kind in earlier:
        try:
            return _decode(kind, data, place)
        except DecodeError:
            continue
    return _decode(last, data, place)


def _decode_record(kind: Any, data: Any, place: str) -> Any:
    _expect(isinstance(data, dict), "a table", data, place)
    hints = _hints(kind)
    for key in data:
        if key not in hints:
            raise _error(
                place, f"unknown key {key[:60]!r}; {near_miss(key, hints) or 'the keys are ' + ', '.join(hints)}"
            )
    for field in fields(kind):
        if field.name not in data and field.default is MISSING and field.default_factory is MISSING:
            raise _error(place, f"the key {field.name!r} is missing")
    values = {key: _decode(hints[key], item, f"{place}.{key}") for key, item in data.items()}
    try:
        return kind(**values)
    except (ValueError, OverflowError) as error:
        raise _error(place, str(error)) from error


@cache
def _hints(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


def _untag(text: Any, place: str) -> float:
    try:
        return float(struct.unpack(">d", bytes.fromhex(text[4:]))[0] if text.startswith("nan:") else text)
    except (AttributeError, ValueError, struct.error) as error:
        raise _error(place, f"{text!r} is no float") from error


def _expect(holds: bool, expected: str, data: Any, place: str) -> None:
    if not holds:
        raise _error(place, f"must be {expected}, not {repr(data)[:60]}")


def _error(place: str, problem: str) -> DecodeError:
    return DecodeError(f"{place.lstrip('.') or 'top level'}: {problem}")
