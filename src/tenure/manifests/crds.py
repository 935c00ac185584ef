"""Builders for CustomResourceDefinitions, their OpenAPI schemas, and the CEL rules in those."""

import copy
import json
from collections.abc import Iterator

from tenure.kube.resources import CRDS, Object, Resource

_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(\.{_LABEL})*"
# `kubectl apply` copies an object into an annotation, and all of those together may have 256 KiB.
# The rest of that is for a conversion webhook, and for what other tools add.
APPLIED_BYTES = 250_000

ANYTHING: Object = {"x-kubernetes-preserve-unknown-fields": True}
FREE_FORM: Object = {"type": "object", **ANYTHING}
BOOLEAN: Object = {"type": "boolean"}
INTEGER: Object = {"type": "integer", "format": "int64"}
TEXT: Object = {"type": "string"}
STRINGS: Object = {"type": "object", "additionalProperties": TEXT}
FILLED = TEXT | {"minLength": 1}
BASE64 = TEXT | {"format": "byte"}
NAME = TEXT | {"maxLength": 253, "pattern": f"^{_SUBDOMAIN}$"}
# Go clients send "" for a field that was left out.
NAME_OR_EMPTY = NAME | {"pattern": f"^({_SUBDOMAIN})?$"}


def crd(resource: Resource, schema: Object, names: Object, **version: object) -> Object:
    """Define `resource` with one version. `names` and `version` add fields to those sections."""
    served = {"name": resource.version, "served": True, "storage": True, **version}
    spec = {
        "group": resource.group,
        "scope": "Namespaced" if resource.namespaced else "Cluster",
        "names": {"kind": resource.kind, "plural": resource.plural, **names},
        "versions": [served | {"schema": {"openAPIV3Schema": schema}}],
    }
    kind = {"apiVersion": CRDS.api_version, "kind": CRDS.kind}
    return kind | {"metadata": {"name": resource.name}, "spec": spec}


def can_be_applied(definition: Object) -> bool:
    """Whether `kubectl apply` takes a CRD without `--server-side`."""
    text = json.dumps([definition, definition["metadata"]], separators=(",", ":"), default=str)
    # Go writes each of these in six bytes.
    return len(text) + 5 * sum(map(text.count, "<>&")) <= APPLIED_BYTES


def fitted(definition: Object) -> Object:
    """Return a CRD without as many of its deepest descriptions as keep it from being applied."""
    definition = copy.deepcopy(definition)
    levels = [[each["schema"]["openAPIV3Schema"] for each in definition["spec"]["versions"]]]
    while below := [child for node in levels[-1] for child in _children(node)]:
        levels.append(below)
    while levels and not can_be_applied(definition):
        for node in levels.pop():
            node.pop("description", None)
    return definition


def _children(schema: Object) -> Iterator[Object]:
    yield from schema.get("properties", {}).values()
    yield from (schema[key] for key in ("items", "additionalProperties") if key in schema)


def columns(kind: str, paths: dict[str, str]) -> list[Object]:
    """Return columns for `kubectl get`, given their type and the JSONPath for each heading."""
    return [{"name": name, "type": kind, "jsonPath": path} for name, path in paths.items()]


def record(properties: Object, *required: str) -> Object:
    needed = {"required": list(required)} if required else {}
    return {"type": "object", "properties": properties, **needed}


def full(properties: Object) -> Object:
    """A record whose fields are all required."""
    return record(properties, *properties)


def open_record(*required: str, **properties: Object) -> Object:
    """A record that keeps the fields that it does not name."""
    return FREE_FORM | record(properties, *required)


def one_of(*values: str) -> Object:
    return TEXT | {"enum": list(values)}


def array(items: Object, most: int | None = None) -> Object:
    return {"type": "array", "items": items, **({"maxItems": most} if most else {})}


def described(schema: Object, description: str) -> Object:
    return schema | {"description": description}


def checked(schema: Object, *rules: tuple[str, str]) -> Object:
    """Each rule is a CEL expression and the message for when it is false."""
    return schema | {"x-kubernetes-validations": [{"rule": r, "message": m} for r, m in rules]}


def given(field: str, of: str = "self") -> str:
    """Return a CEL test of whether a string field is present and not empty."""
    return f"(has({of}.{field}) && size({of}.{field}) > 0)"


def kept(field: str) -> str:
    """Return a rule that a string field is set only once.

    The rule goes on the parent, because a rule on the field does not run when the field is removed.
    """
    return f"!{given(field, 'oldSelf')} || (has(self.{field}) && self.{field} == oldSelf.{field})"


def unchanged(field: str) -> str:
    same = f"has(oldSelf.{field}) && self.{field} == oldSelf.{field}"
    return f"has(self.{field}) ? {same} : !has(oldSelf.{field})"


def never_falls(field: str) -> tuple[str, str]:
    """Return a rule that a counter never falls, except to the zero that means it was left out."""
    rule = f"!has(self.{field}) || !has(oldSelf.{field}) || self.{field} == 0"
    return f"{rule} || self.{field} >= oldSelf.{field}", f"{field} cannot fall; raise it"
