"""A JSON Schema for what `codec` writes for a dataclass, made from its type hints so that the two cannot drift."""

from dataclasses import MISSING, fields, is_dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

_PLAIN: dict[Any, str] = {str: "string", int: "integer", bool: "boolean", NoneType: "null"}
_TAGGED = {
    "type": "object",
    "properties": {"$float": {"type": "string", "pattern": "^(-?inf|nan:[0-9a-f]{16})$"}},
    "required": ["$float"],
    "additionalProperties": False,
}


def schema_of(kind: type, version_key: str, version: int) -> dict[str, Any]:
    definitions: dict[str, Any] = {}
    _describe(kind, definitions)
    root = definitions.pop(kind.__name__)
    root["properties"][version_key] = {"const": version}
    title = f"stepspec {kind.__name__.lower()}, version {version}"
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": title, **root, "$defs": definitions}


def _describe(kind: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return {}
    if kind is float:
        definitions["Float"] = {"anyOf": [{"type": "number"}, _TAGGED]}
        return {"$ref": "#/$defs/Float"}
    if origin is Annotated:
        name, pattern = arguments[1:]
        definitions[name] = {"type": "string", "pattern": pattern}
        return {"$ref": f"#/$defs/{name}"}
    if origin in (Union, UnionType):
        return {"anyOf": [_describe(each, definitions) for each in arguments]}
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is dict:
        return {"type": "object", "additionalProperties": _describe(arguments[1], definitions)}
    if origin is tuple and arguments[-1] is Ellipsis:
        return {"type": "array", "items": _describe(arguments[0], definitions)}
    if origin is tuple:
        items = [_describe(each, definitions) for each in arguments]
        return {"type": "array", "prefixItems": items, "minItems": len(items), "items": False}
    if is_dataclass(kind):
        return _describe_record(kind, definitions)
    return {"type": _PLAIN[kind]}


def _describe_record(kind: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    hints, documented = get_type_hints(kind, include_extras=True), not kind.__doc__.startswith(f"{kind.__name__}(")
    definitions[kind.__name__] = {
        **({"description": " ".join(kind.__doc__.split())} if documented else {}),
        "type": "object",
        "properties": {field.name: _describe(hints[field.name], definitions) for field in fields(kind)},
        "required": [f.name for f in fields(kind) if f.default is MISSING and f.default_factory is MISSING],
        "additionalProperties": False,
    }
    return {"$ref": f"#/$defs/{kind.__name__}"}
