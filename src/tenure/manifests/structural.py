"""From a type's JSON Schema to the structural schema that a CRD needs."""

from typing import Any

from tenure.errors import TenureError
from tenure.kube.objects import without_nulls
from tenure.kube.resources import Object
from tenure.manifests.crds import ANYTHING

# The keywords that mean the same in both.
KEPT = (
    *("type", "description", "default", "enum", "pattern", "format", "required", "multipleOf"),
    *("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"),
    *("minProperties", "maxProperties"),
)
JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
# The API server reads "duration" as Go does, where the libraries write ISO 8601.
FORMATS = {"date-time", "date", "uuid", "uri", "email", "hostname", "ipv4", "ipv6", "byte"}
FORMATS |= {"int32", "int64", "password", "cidr"}


def structural(schema: Object, where: str) -> Object:
    """`where` names the schema's place, such as `Database.spec`, for a refusal."""
    return _convert(schema, where, {}, ())


def _convert(node: Any, where: str, definitions: Object, inside: tuple[str, ...]) -> Object:
    def below(child: Any, step: str = "") -> Object:
        return _convert(child, where + step, definitions, inside)

    node = dict(node) if isinstance(node, dict) else {}
    definitions = definitions | node.pop("$defs", {})
    if reference := node.pop("$ref", None):
        name = reference.rpartition("/")[2]
        if name in inside:
            raise _refusal(where, f"{name} contains itself", "use dict[str, Any] there")
        return _convert(definitions[name] | node, where, definitions, (*inside, name))
    if members := node.pop("anyOf", None) or node.pop("oneOf", None):
        others = [each for each in members if each.get("type") != "null"]
        if len(others) == 1:
            single = below(others[0] | node)
        elif sorted(str(each.get("type")) for each in others) == ["integer", "string"]:
            single = _keywords(node) | {"x-kubernetes-int-or-string": True}
        else:
            raise _refusal(where, "it is a union", "use one type, or an optional field for each")
        # Where None is the default, the server can drop a null, since that means the same.
        explicit = len(others) < len(members) and node.get("default", True) is not None
        return single | {"nullable": True} if explicit else single
    if "prefixItems" in node:
        raise _refusal(where, "it is a tuple", "use a list, or a class with named fields")
    if "const" in node:
        node["enum"] = [node["const"]]
    if "enum" in node:
        values = node["enum"] = [each for each in node["enum"] if each is not None]
        if len(kinds := {JSON_TYPES.get(type(each)) for each in values}) != 1:
            raise _refusal(where, "its choices differ in type", "use all strings or all integers")
        node["type"] = kinds.pop()
    if node.get("type") == "null":
        raise _refusal(where, "it can only be None", "remove the field")
    result = _keywords(node)
    if "type" not in node:
        return result | ANYTHING
    if node["type"] == "array":
        result["items"] = below(node.get("items"), "[]")
        if node.get("uniqueItems") and result["items"].get("type") in JSON_TYPES.values():
            result["x-kubernetes-list-type"] = "set"
    elif node["type"] == "object":
        values = node.get("additionalProperties", True)
        if "properties" in node:
            fields = node["properties"].items()
            result["properties"] = {name: below(each, f".{name}") for name, each in fields}
            result |= ANYTHING if node.get("additionalProperties") else {}
        elif isinstance(values, dict) and values:
            result["additionalProperties"] = below(values, "{}")
        else:
            result |= ANYTHING
    return result


def _keywords(node: Object) -> Object:
    kept = {key: value for key, value in node.items() if key in KEPT or key.startswith("x-kub")}
    for bound in ("minimum", "maximum"):
        if (exclusive := f"exclusive{bound.title()}") in node:
            kept |= {bound: node[exclusive], exclusive: True}
    if kept.get("format") not in FORMATS:
        kept.pop("format", None)
    if node.get("contentEncoding") == "base64":
        kept["format"] = "byte"
    if not kept.get("required"):
        kept.pop("required", None)
    return dict(without_nulls(kept))


def _refusal(where: str, why: str, fix: str) -> TenureError:
    return TenureError(f"a CRD's schema cannot express {where}: {why}; {fix}")
