"""Finding the fields of a custom resource that a rewrite would erase.

The API server hides a stored field that the schema no longer has, and leaves it out of the next
write. Only the object's managed fields still name it.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

from tenure.admin.content import get_or_none
from tenure.admin.storage.versions import versions_in
from tenure.kube.errors import ApiError
from tenure.kube.resources import CRDS, Object, Resource
from tenure.kube.throttle import Throttle

# A schema never prunes these from an object, or from one that is embedded in it.
ENVELOPE = ("apiVersion", "kind", "metadata")


@dataclass(frozen=True)
class Schemas:
    """What a CRD keeps of its objects. A built-in resource has the default, which prunes none."""

    revision: str = ""
    # Pairs of a version and a schema that fields written in it must be in. "" is every version.
    filters: tuple[tuple[str, Object], ...] = ()
    # The served versions that objects may be stored in, and whose conversion may lose fields.
    converted: tuple[str, ...] = ()

    def dropped(self, entries: list[Object]) -> tuple[list[Object], list[str]]:
        """Return the managed fields without those that the schemas lack, and the paths of those."""
        kept, paths = [], list[str]()
        for entry in entries:
            for version, schema in self.filters:
                if version in ("", entry["apiVersion"].rpartition("/")[2]) and "fieldsV1" in entry:
                    entry = entry | {"fieldsV1": _known(entry["fieldsV1"], schema, "", paths)}
            kept.append(entry)
        return kept, sorted(set(paths))


def _known(
    fields: Object, schema: Object, path: str, lost: list[str], *, keep: bool = False
) -> Object:
    """Prune a fieldsV1 tree as the API server prunes an object, and add what goes to `lost`."""
    # A schema without a type refers to another one, or accepts anything.
    keep = keep or schema.get("x-kubernetes-preserve-unknown-fields") or "type" not in schema
    whole = not path or schema.get("x-kubernetes-embedded-resource")
    known = {}
    for key, children in fields.items():
        kind, _, name = key.partition(":")
        inner = schema.get("properties", {}).get(name, schema.get("additionalProperties"))
        if kind != "f":
            left = _known(children, schema.get("items", {}), f"{path}[]", lost, keep=keep)
        elif whole and name in ENVELOPE:
            left = children
        elif isinstance(inner, dict):
            left = _known(children, inner, f"{path}.{name}", lost)
        elif keep or inner is not None:
            left = children
        else:
            lost.append(f"{path}.{name}")
            continue
        # An emptied branch would claim the field itself.
        if left or not children:
            known[key] = left
    return known


def missing(before: object, after: object, path: str = "") -> Iterator[str]:
    """Yield the path of each value in `before` that has no counterpart in `after`."""
    if isinstance(before, dict) and isinstance(after, dict):
        for name, value in before.items():
            if name in after:
                yield from missing(value, after[name], f"{path}.{name}")
            elif value not in (None, {}, []):
                yield f"{path}.{name}"
    elif isinstance(before, list) and isinstance(after, list):
        if len(after) < len(before):
            yield f"{path}[]"
        for old, new in zip(before, after, strict=False):
            yield from missing(old, new, f"{path}[]")


def schemas_in(crd: Object) -> Schemas:
    spec, versions = crd["spec"], versions_in(crd)
    schemas = {v["name"]: v.get("schema", {}).get("openAPIV3Schema", {}) for v in spec["versions"]}
    webhook = spec.get("conversion", {}).get("strategy") == "Webhook"
    if spec.get("preserveUnknownFields"):
        filters = []
    elif webhook:
        filters = list(schemas.items())
    else:
        # Without a webhook, a field has the same path in every version.
        filters = [(name, schemas.get(name, {})) for name in versions.trimmable]
        filters.append(("", schemas[versions.storage]))
    converted = [
        name
        for name in (version["name"] for version in spec["versions"] if version["served"])
        if name in versions.trimmable and (webhook or schemas[name] != schemas[versions.storage])
    ]
    return Schemas(versions.revision, tuple(filters), tuple(converted))


async def read_schemas(api: Throttle, resource: Resource) -> Schemas:
    # A CRD's group must have a dot.
    if "." not in resource.group:
        return Schemas()
    try:
        crd = await get_or_none(api, CRDS, None, resource.name)
    except ApiError as error:
        if error.status != 403:
            raise
        return await _published(api, resource)
    return schemas_in(crd) if crd else Schemas()


async def _published(api: Throttle, resource: Resource) -> Schemas:
    """Read the schema from the OpenAPI document, which every user may read."""
    document = await api.request("GET", f"/openapi/v3/apis/{resource.api_version}")
    kind = {"group": resource.group, "version": resource.version, "kind": resource.kind}
    filters = [
        ("", schema)
        for schema in document["components"]["schemas"].values()
        if kind in schema.get("x-kubernetes-group-version-kind", [])
    ]
    return Schemas(hashlib.sha256(str(filters).encode()).hexdigest()[:16], tuple(filters))
