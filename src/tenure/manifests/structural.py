"""From a type's JSON Schema to the structural schema that a CRD needs."""

import json
import re
from dataclasses import dataclass, field, replace
from typing import Any

from tenure.errors import TenureError
from tenure.kube.objects import without_nulls
from tenure.kube.resources import Object
from tenure.manifests.crds import ANYTHING

# The keywords that mean the same in both.
KEPT = (
    *("type", "description", "default", "enum", "pattern", "format", "required", "multipleOf"),
    *("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"),
    *("minProperties", "maxProperties", "allOf"),
)
JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
# The API server reads "duration" as Go does, where the libraries write ISO 8601.
FORMATS = {"date-time", "date", "uuid", "uri", "email", "hostname", "ipv4", "ipv6", "byte"}
FORMATS |= {"int32", "int64", "password", "cidr"}
# Marks a field whose default is not the same each time.
UNSTEADY = "x-unsteady-default"
RULES = "x-kubernetes-validations"


@dataclass(frozen=True)
class _Place:
    """Where a node is in the schema."""

    path: str
    from_users: bool
    definitions: Object = field(default_factory=dict)
    inside: tuple[str, ...] = ()
    repeated: bool = False

    def member(self, name: str) -> "_Place":
        return replace(self, path=f"{self.path}.{name}")

    def each(self, brackets: str) -> "_Place":
        return replace(self, path=self.path + brackets, repeated=True)

    def refusal(self, why: str, fix: str) -> TenureError:
        return TenureError(f"a CRD's schema cannot express {self.path}: {why}; {fix}")


def structural(schema: Object, where: str, *, from_users: bool) -> Object:
    """`where` names the schema's place, such as `Database.spec`, for a refusal.

    What is not `from_users` is written from the type itself, so its keys and defaults are free.
    """
    return _convert(schema, _Place(where, from_users))


def _convert(node: Any, place: _Place) -> Object:
    node = dict(node) if isinstance(node, dict) else {}
    place = replace(place, definitions=place.definitions | node.pop("$defs", {}))
    if reference := node.pop("$ref", None):
        name = reference.rpartition("/")[2]
        if name in place.inside:
            raise place.refusal(f"{name} contains itself", "use dict[str, Any] there")
        inside = replace(place, inside=(*place.inside, name))
        return _convert(place.definitions[name] | node, inside)
    if members := node.pop("anyOf", None) or node.pop("oneOf", None):
        others = [each for each in members if each.get("type") != "null"]
        takes_null = len(others) < len(members)
        if len(others) == 1:
            result = _convert(others[0] | node, place)
        else:
            result = _int_or_string([_convert(each, place) for each in others], place)
            result |= _keywords(node)
    else:
        takes_null = None in node.get("enum", ()) or not node.keys() & {"type", "enum", "const"}
        result = _single(node, place)
    if node.get(UNSTEADY) and place.from_users:
        raise place.refusal(
            "its default_factory gives a new value at each read",
            "default to None, and keep the value that you make in the status",
        )
    if "default" in result:
        result["default"] = _pruned(result["default"], result)
        # `kubectl apply` would strip a null that is data, so only the type can fill that one in.
        if without_nulls(result["default"]) != result["default"]:
            del result["default"]
    # Where None is the default, the server can drop a null, since that means the same.
    if takes_null and node.get("default", True) is not None:
        result["nullable"] = True
        if "enum" in result:
            # The server finds null in no enum, but does not check a null against allOf.
            result["allOf"] = [*result.get("allOf", ()), {"enum": result.pop("enum")}]
    return result


def _int_or_string(members: list[Object], place: _Place) -> Object:
    if sorted(each.get("type", "") for each in members) != ["integer", "string"]:
        raise place.refusal("it is a union", "use one type, or an optional field for each")
    number, text = sorted(members, key=lambda each: each["type"])
    if "enum" in number:
        raise place.refusal("it has strings and some integers", "give the integers as a range")
    if "enum" in text:
        text["pattern"] = _any_of(text.pop("enum"))
    # Each remaining keyword applies to values of its own type alone.
    both = {key: value for key, value in (number | text).items() if key not in ("type", "format")}
    return both | {"x-kubernetes-int-or-string": True}


def _single(node: Object, place: _Place) -> Object:
    if "prefixItems" in node:
        raise place.refusal("it is a tuple", "use a list, or a class with named fields")
    if "const" in node:
        node["enum"] = [node["const"]]
    if "enum" in node:
        values = node["enum"] = [each for each in node["enum"] if each is not None]
        if len(kinds := {JSON_TYPES.get(type(each)) for each in values}) != 1:
            raise place.refusal("its choices differ in type", "use all strings or all integers")
        node["type"] = kinds.pop()
    if node.get("type") == "null":
        raise place.refusal("it can only be None", "remove the field")
    result = _keywords(node)
    if "type" not in node:
        return result | ANYTHING
    if node["type"] == "string" and "format" in result:
        # The server takes a list for any string that has a format. No list meets these bounds.
        result["allOf"] = [*result.get("allOf", ()), {"minItems": 1, "maxItems": 0}]
    elif node["type"] == "array":
        result["items"] = _convert(node.get("items"), place.each("[]"))
        if node.get("uniqueItems") and result["items"].get("type") in JSON_TYPES.values():
            result["x-kubernetes-list-type"] = "set"
    elif node["type"] == "object" and "properties" in node:
        fields = node["properties"].items()
        result["properties"] = {name: _convert(each, place.member(name)) for name, each in fields}
        result |= ANYTHING if node.get("additionalProperties") else {}
    elif node["type"] == "object":
        return _map(node, result, place)
    return result


def _map(node: Object, result: Object, place: _Place) -> Object:
    values = _convert(node.get("additionalProperties"), place.each("{}"))
    free = values == ANYTHING | {"nullable": True}
    keys = _convert(node.get("propertyNames"), place) if place.from_users else {}
    if tests := _key_tests(keys, place):
        # Only a rule can check keys. CEL cannot see untyped values, and the server refuses a rule
        # for what it could cost in a collection.
        if place.repeated or not values.keys() & {"type", "x-kubernetes-int-or-string"}:
            if "enum" not in keys:
                raise place.refusal("its keys cannot be checked there", "use str for them")
            return result | {"properties": {str(name): values for name in keys["enum"]}}
        rule = {"rule": f"self.all(key, {tests})", "message": f"each key must satisfy {tests}"}
        result[RULES] = [*result.get(RULES, ()), rule]
    return result | (ANYTHING if free else {"additionalProperties": values})


def _key_tests(keys: Object, place: _Place) -> str:
    """Return the CEL that is true of a `key` that fits the schema `keys`, if not all do."""
    if "enum" in keys:
        return f"key in {json.dumps(list(map(str, keys['enum'])), ensure_ascii=False)}"
    if keys.get("type") == "integer":
        keys = keys | {"pattern": "^(0|-?[1-9][0-9]{0,17})$"}
    elif keys.get("type", "string") != "string":
        raise place.refusal("its keys are neither strings nor integers", "use str for them")
    tests = {
        "pattern": "key.matches({})",
        "minLength": "size(key) >= {}",
        "maxLength": "size(key) <= {}",
        "minimum": "int(key) > {}" if keys.get("exclusiveMinimum") else "int(key) >= {}",
        "maximum": "int(key) < {}" if keys.get("exclusiveMaximum") else "int(key) <= {}",
    }
    given = {name: json.dumps(keys[name], ensure_ascii=False) for name in tests if name in keys}
    return " && ".join(tests[name].format(value) for name, value in given.items())


def _any_of(words: list[str]) -> str:
    return "^({})$".format("|".join(map(re.escape, words)))


def _pruned(value: Any, schema: Object) -> Any:
    """Return a default without the nulls that stand for fields that are not set."""
    if isinstance(value, list):
        return [_pruned(each, schema.get("items", {})) for each in value]
    if not isinstance(value, dict):
        return value
    fields, others = schema.get("properties", {}), schema.get("additionalProperties", {})
    return {
        key: _pruned(each, fields.get(key, others))
        for key, each in value.items()
        if each is not None or key not in fields or fields[key].get("nullable")
    }


def _keywords(node: Object) -> Object:
    kept = {key: value for key, value in node.items() if key in KEPT or key.startswith("x-kub")}
    for bound, stricter in (("minimum", max), ("maximum", min)):
        if (exclusive := f"exclusive{bound.title()}") in node:
            limit: float = node[exclusive]
            if stricter(limit, node.get(bound, limit)) == limit:
                kept |= {bound: limit, exclusive: True}
    if kept.get("format") not in FORMATS:
        kept.pop("format", None)
    if not kept.get("required"):
        kept.pop("required", None)
    return {key: value for key, value in kept.items() if value is not None}
