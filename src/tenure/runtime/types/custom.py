"""Custom resources that are declared by their types."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar

import msgspec

from tenure.errors import TenureError
from tenure.kube.resources import Object, Resource, plural_of
from tenure.manifests import crds
from tenure.manifests.ratchet import ratcheted
from tenure.manifests.structural import RULES, structural
from tenure.runtime.types.convert import check_type, to_type
from tenure.runtime.types.schemas import schema_of

Spec = TypeVar("Spec")
Status = TypeVar("Status")

KIND = re.compile(r"[A-Z][A-Za-z0-9]{0,58}")
WORD = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
API_VERSION = re.compile(r"([-a-z0-9]+(?:\.[-a-z0-9]+)+)/(v[a-z0-9]+)")
# A list's filter or index, a map's key or a field, in a column's JSONPath.
PATH_STEP = re.compile(r"\[[^\]]*\]|(?:\\\.|[^.\[])+")
# The annotation that says why an object could not be converted into the version that it is in.
UNCONVERTED = "conversion.tenure.dev/failed"


class Metadata(msgspec.Struct, rename="camel", omit_defaults=True):
    """The metadata of a custom resource. `namespace` is empty for a cluster-scoped one."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: list[str] = []
    owner_references: list[dict[str, Any]] = []
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None


class CustomResource(msgspec.Struct, Generic[Spec, Status], rename="camel", kw_only=True):
    """An object of a kind that `Manager.crd` has declared."""

    api_version: str
    kind: str
    metadata: Metadata
    spec: Spec
    status: Status

    def __post_init__(self) -> None:
        # Its spec is only a stand-in, which must not be taken for what its owner wants.
        if why := self.metadata.annotations.get(UNCONVERTED):
            raise ValueError(f"{why} (from the annotation {UNCONVERTED})")


@dataclass(frozen=True)
class Definition:
    """One version of a custom resource: its type, and the CRD that has this version alone."""

    resource: Resource
    type: Any
    spec: Any
    crd: Object

    @property
    def version(self) -> Object:
        version: Object = self.crd["spec"]["versions"][0]
        return version

    @property
    def name(self) -> str:
        return f"{self.resource.name}/{self.resource.version}"


def new_resource(kind: str, api_version: str, plural: str | None, *, namespaced: bool) -> Resource:
    if not KIND.fullmatch(kind):
        raise TenureError(f"{kind!r} is not a kind; give one word in CamelCase, such as Database")
    if not (parts := API_VERSION.fullmatch(api_version)):
        raise TenureError(
            f"{api_version!r} is not a group and a version; give one as example.com/v1"
        )
    if not WORD.fullmatch(plural := plural or plural_of(kind)):
        raise TenureError(f"{plural!r} is not a plural; give one lower-case word")
    return Resource(parts[1], parts[2], plural, kind, namespaced)


def define(
    resource: Resource,
    spec: type,
    status: type | None,
    *,
    short_names: Sequence[str],
    categories: Sequence[str],
    annotations: Mapping[str, str],
    columns: Mapping[str, str],
    wide_columns: Mapping[str, str],
    rules: Mapping[str, str],
    scale: Sequence[str] | None,
    storage: bool,
) -> Definition:
    kind = resource.kind
    names = {"shortNames": short_names, "categories": categories}
    for label, words in zip(("short names", "categories"), names.values(), strict=True):
        if isinstance(words, str) or not all(map(WORD.fullmatch, words)):
            raise TenureError(f'give the {label} of {kind} as a list of words, such as ["db"]')
    if not all(isinstance(each, str) for pair in annotations.items() for each in pair):
        raise TenureError(f"give the annotations of {kind} as a mapping of strings to strings")
    schema = crds.record({"spec": _section(spec, f"{kind}.spec", from_users=True)})
    if schema["properties"]["spec"].get("required"):
        schema["required"] = ["spec"]
    else:
        schema["properties"]["spec"]["default"] = {}
    if description := schema["properties"]["spec"].get("description"):
        schema["description"] = description
    subresources: Object = {}
    if status:
        schema["properties"]["status"] = _section(status, f"{kind}.status", from_users=False)
        subresources["status"] = {}
    if rules:
        schema[RULES] = [ratcheted(schema, *each) for each in rules.items()]
    if scale:
        subresources["scale"] = _scale(schema, kind, scale)
    version: Object = {"storage": storage, "subresources": subresources}
    if columns or wide_columns:
        # Any column of its own takes away the age that a kind shows by default.
        paths = {**columns, "Age": columns.get("Age", ".metadata.creationTimestamp")}
        version["additionalPrinterColumns"] = [
            {"name": name, "type": _column_type(schema, kind, path), "jsonPath": path}
            | ({"priority": 1} if name in wide_columns else {})
            for name, path in {**paths, **wide_columns}.items()
        ]
    crd = crds.crd(resource, schema, {k: list(v) for k, v in names.items() if v}, **version)
    if annotations:
        crd["metadata"]["annotations"] = dict(annotations)
    fields = [("spec", *_field(spec)), ("status", *_field(status))]
    shape = msgspec.defstruct(
        kind, fields, bases=(CustomResource,), kw_only=True, omit_defaults=True
    )
    return Definition(resource, shape, spec, crd)


def _section(shape: type, where: str, *, from_users: bool) -> Object:
    try:
        check_type(shape)
        schema = structural(schema_of(shape), where, from_users=from_users)
    except (TypeError, NameError, RuntimeError) as error:
        # These are how msgspec and pydantic refuse a type.
        why = str(error.__cause__ or error).splitlines()[0]
        raise TenureError(
            f"a CRD's schema cannot express {where}: {why}; use types that JSON has"
        ) from None
    if schema.get("type") != "object":
        raise TenureError(f"{where} must have named fields; give a struct, a model or a dataclass")
    return schema


def _field(shape: type | None) -> tuple[Any, Any]:
    """The type of `spec` or `status`, and what stands in for one that the object lacks."""
    if not shape:
        return Any, None
    try:
        to_type({}, shape)
    except msgspec.ValidationError:
        return shape | None, None
    return shape, msgspec.field(default_factory=lambda: to_type({}, shape))


def _type_at(schema: Object, kind: str, path: str) -> Object:
    for step in PATH_STEP.findall(path) if path.startswith(".") else ["?"]:
        if "x-kubernetes-preserve-unknown-fields" in schema:
            return {}
        below = schema.get("items") if step.startswith("[") else None
        below = (
            below or schema.get("properties", {}).get(step) or schema.get("additionalProperties")
        )
        if not below:
            known = ", ".join(schema.get("properties", ())) or "none"
            raise TenureError(
                f"{kind} has no field {path}; write it as JSON does, from a leading dot "
                f"(the fields there: {known})"
            )
        schema = below
    return schema


def _column_type(schema: Object, kind: str, path: str) -> str:
    if path.startswith(".metadata."):
        return "date" if path.endswith("Timestamp") else "string"
    found = _type_at(schema, kind, path)
    if found.get("format") == "date-time":
        return "date"
    return found["type"] if found.get("type") in ("integer", "number", "boolean") else "string"


def _scale(schema: Object, kind: str, paths: Sequence[str]) -> Object:
    starts = (".spec.", ".status.", ".")
    if len(paths) not in (2, 3) or not all(map(str.startswith, paths, starts)):
        raise TenureError(
            'give scale as the paths of the wanted and the present replicas: (".spec.replicas", '
            '".status.replicas"), and optionally that of a label selector'
        )
    for path, wanted in zip(paths, ("integer", "integer", "string"), strict=False):
        if _type_at(schema, kind, path).get("type") != wanted:
            raise TenureError(f"the scale of {kind} needs {path} to be of the type {wanted}")
    keys = ("specReplicasPath", "statusReplicasPath", "labelSelectorPath")
    return dict(zip(keys, paths, strict=False))


def merged(versions: Sequence[Definition]) -> Object:
    """Return the one CRD that serves all these versions of a kind."""
    name, stored = versions[0].resource.name, [v for v in versions if v.version["storage"]]
    if len(stored) != 1:
        raise TenureError(
            f"{len(stored)} versions of {name} are stored; give storage=False to all but one"
        )
    spec = stored[0].crd["spec"] | {"versions": [each.version for each in versions]}
    return stored[0].crd | {"spec": spec}
