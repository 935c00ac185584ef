"""A type's JSON Schema: its own library's, with what that leaves out of what the type demands."""

from typing import Any

import msgspec
from msgspec import inspect

from tenure.kube.resources import Object
from tenure.manifests.structural import UNSTEADY
from tenure.runtime.types import formats
from tenure.runtime.types.convert import is_model, varies

BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


def schema_of(shape: Any) -> Object:
    schema = msgspec.json.schema(shape, schema_hook=_model_schema)
    _tighten(schema, inspect.type_info(shape), schema.get("$defs", {}), set())
    return schema


def _tighten(node: Object, info: Any, definitions: Object, seen: set[tuple[int, int]]) -> None:
    """Add to `node` what `info` demands, if `node` describes it."""

    def below(child: Object, inner: Any) -> None:
        _tighten(child, inner, definitions, seen)

    if isinstance(info, inspect.CustomType) or (id(node), id(info)) in seen:
        return
    seen.add((id(node), id(info)))
    if isinstance(info, inspect.Metadata):
        below(node, info.type)
    elif isinstance(info, inspect.UnionType):
        # No two members of a union have the same JSON type, so each finds its own node.
        for member in info.types:
            for child in node.get("anyOf", [node]):
                below(child, member)
    elif "$ref" in node:
        below(definitions.get(node["$ref"].rpartition("/")[2], {}), info)
    elif node.get("type") == "string":
        node |= _text(info) | node
    elif isinstance(info, inspect.CollectionType) and "items" in node:
        below(node["items"], info.item_type)
    elif isinstance(info, inspect.DictType) and node.get("type") == "object":
        below(node.get("additionalProperties", {}), info.value_type)
        node["propertyNames"] = node.get("propertyNames") or _key(info.key_type)
    elif "properties" in node:
        for field in getattr(info, "fields", ()):
            below(child := node["properties"].get(field.encode_name, {}), field.type)
            if field.default_factory is not msgspec.NODEFAULT and varies(field.default_factory):
                child[UNSTEADY] = True


def _text(info: Any) -> Object:
    match info:
        case inspect.BytesType() | inspect.ByteArrayType() | inspect.MemoryViewType():
            return formats.base64(info.min_length, info.max_length)
        case inspect.DateTimeType():
            return {"pattern": formats.moment(info.tz)}
        case inspect.TimeType():
            return {"pattern": formats.time(info.tz)}
    patterns = {
        inspect.DateType: formats.DATE,
        inspect.DecimalType: formats.DECIMAL,
        inspect.TimeDeltaType: formats.duration(),
        inspect.UUIDType: formats.uuid(),
    }
    return {"pattern": patterns[type(info)]} if type(info) in patterns else {}


def _key(info: Any) -> Object:
    """The schema of a map's keys, where msgspec gives none."""
    match info:
        case inspect.Metadata():
            return _key(info.type)
        case inspect.StrType() | inspect.AnyType():
            return {}
        case inspect.LiteralType():
            return {"enum": list(info.values)}
        case inspect.EnumType():
            return {"enum": [each.value for each in info.cls]}
        case inspect.IntType():
            bounds = {keyword: getattr(info, name) for name, keyword in BOUNDS.items()}
            return {"type": "integer"} | {k: v for k, v in bounds.items() if v is not None}
    return {"type": "string", **text} if (text := _text(info)) else {"type": "other"}


def _model_schema(shape: Any) -> Object:
    if not is_model(shape):
        raise TypeError(f"{getattr(shape, '__name__', shape)} has no JSON form")
    from tenure.runtime.types.models import Exact

    read = shape.model_json_schema(schema_generator=Exact)
    written = shape.model_json_schema(mode="serialization")
    if lopsided := _field_names(read) - _field_names(written):
        raise TypeError(f"{min(lopsided)} is not written as it is read; give it one alias=")
    return dict(read)


def _field_names(schema: Object) -> set[str]:
    models = (schema, *schema.get("$defs", {}).values())
    return {name for model in models for name in model.get("properties", ())}
