"""Converting objects between versions, so that none loses data and none spoils a list.

The API server sends reads, writes and the partial objects of server-side apply alike, and one
failure fails a whole list. So only what is certainly a write is ever refused.
"""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from tenure.errors import TenureError
from tenure.kube.objects import annotations_of
from tenure.kube.resources import Object
from tenure.runtime.client.access import Failure
from tenure.runtime.client.call import Call
from tenure.runtime.spec.declarations import Conversion, Declarations, name_of
from tenure.runtime.types.convert import to_plain, to_type
from tenure.runtime.types.custom import UNCONVERTED, Definition
from tenure.runtime.types.merging import ABSENT, Path, at, differences
from tenure.runtime.webhooks import keeping, schemas
from tenure.runtime.webhooks.keeping import annotated, sections, with_sections
from tenure.runtime.webhooks.nesting import Folds

CONVERTIBLE = {"spec", "status", "metadata"}
NAME = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
KEY = re.compile(rf"((?=.{{1,253}}/)[a-z0-9]+(([.]|-+)[a-z0-9]+)*/)?{NAME}", re.ASCII)
LABEL_VALUE = re.compile(f"({NAME})?", re.ASCII)
# How many fields of a partial object are varied, to see what depends on them.
MOST_VARIED = 100


def explain(error: Exception) -> str:
    """What a sender may be told. An unforeseen error's message may hold a secret."""
    if isinstance(error, TenureError | msgspec.ValidationError):
        return str(error)
    return f"it raised {type(error).__name__}; see the operator's log"


def _schema(version: Definition) -> Object:
    schema: Object = version.version["schema"]["openAPIV3Schema"]
    return schema


def _blank(version: Definition) -> Object:
    """A spec that says nothing. The server overlooks what it lacks if a write leaves it as is."""
    schema = _schema(version)["properties"]["spec"]
    return dict(schemas.defaulted({}, schema)) if schema.get("required") else {}


@dataclass
class Converter:
    """Converts the objects of one review."""

    declarations: Declarations
    call: Call
    folds: Folds
    # As `Definition.name`, the versions that etcd may hold. Any other comes from a write.
    stored: Collection[str]

    async def convert(self, obj: Object, wanted: str) -> Object:
        """Return the object in the apiVersion `wanted`. A `TenureError` refuses the review."""
        if not (route := self.declarations.route(obj["kind"], obj["apiVersion"], wanted)):
            return obj
        source, target = route[0].source, route[-1].target
        written = not self._is_stored(source)
        obj = schemas.pruned(obj, _schema(source))
        if original := keeping.original_of(obj, self.folds):
            blank = schemas.defaulted({"spec": {}}, _schema(source))
            untouched = schemas.defaulted(obj, _schema(source)).get("spec") == blank["spec"]
            if untouched and original.sections and self._is_version(obj, original.version):
                obj = keeping.unmarked(with_sections(obj, original.sections))
                obj["apiVersion"] = original.version
                return await self._or_packed(obj, target, refusing=False)
            if written or (target.version["storage"] and not original.sections):
                raise TenureError(f"{annotations_of(obj)[UNCONVERTED]}; edit it in that version")
        complete = not any(schemas.gaps(obj, _schema(source)))
        return await self._or_packed(keeping.unmarked(obj), target, refusing=written and complete)

    def _is_stored(self, version: Definition) -> bool:
        return version.name in self.stored or bool(version.version["storage"])

    def _is_version(self, obj: Object, api_version: str) -> bool:
        known = [(d.resource.kind, d.resource.api_version) for d in self.declarations.definitions]
        return (obj["kind"], api_version) in known

    async def _or_packed(self, obj: Object, target: Definition, *, refusing: bool) -> Object:
        given, wanted = obj, target.resource.api_version
        route = self.declarations.route(obj["kind"], obj["apiVersion"], wanted)
        try:
            for step in route:
                self.folds.check(obj)
                obj = await self._losing_nothing(step, obj)
            return obj
        except Exception as error:
            name = given.get("metadata", {}).get("name", "an object")
            what = f"cannot convert {name} from {given['apiVersion']}"
            schema = _schema(route[0].source)
            if all("default" in each for _, each in schemas.gaps(given, schema)):
                self.call.failed(Failure(what, error))
            why = f"{what}: {explain(error)}"[:1000]
        packed = keeping.packed(given, wanted, _blank(target), why, self.folds)
        original = keeping.original_of(packed, self.folds)
        if refusing or (target.version["storage"] and not (original and original.sections)):
            raise TenureError(why)
        return packed

    async def _losing_nothing(self, step: Conversion, obj: Object) -> Object:
        source, target = step.source.resource, step.target.resource
        gaps = list(schemas.gaps(obj, _schema(step.source)))
        whole = schemas.filled(obj, _schema(step.source))
        converted = await self._run([step], whole)
        way_back = self.declarations.route(source.kind, target.api_version, source.api_version)
        for path in await self._made_up(step, obj, whole, converted) if gaps else ():
            converted = schemas.replaced(converted, path, ABSENT)
        kept = keeping.own_annotations(obj)
        converted = annotated(converted, annotations_of(converted) | kept)
        converted = keeping.recovered(converted, target.version, self.folds)
        back = await self._run(way_back, schemas.filled(converted, _schema(step.target)))
        notes = keeping.losses(source.version, obj, back, partial=bool(gaps))
        lacking = [place for place, schema in gaps if "default" not in schema]
        if lacking and self._is_stored(step.source):
            # Or the other version's defaults would pass for what the object says.
            notes[UNCONVERTED] = f"{'.'.join(map(str, lacking[0]))} is missing in {source.version}"
        own = keeping.without_losses(converted, source.version)
        if not keeping.has_room(converted := annotated(own, annotations_of(own) | notes)):
            raise TenureError(f"what {target.version} cannot show is too large for an annotation")
        return converted

    async def _made_up(
        self, step: Conversion, obj: Object, whole: Object, converted: Object
    ) -> list[Path]:
        """The fields of `converted` that come from the samples in `whole`, and not from `obj`.

        A function needs a whole object, but server-side apply must learn which fields a part of one
        stands for. So each field is varied in turn, to see what changes with it.
        """
        schema = _schema(step.source)

        async def following(place: schemas.Place, value: Any, below: Object) -> set[Path]:
            varied = schemas.replaced(whole, place, schemas.other(value, below))
            with suppress(Exception):
                return set(differences(converted, await self._run([step], varied)))
            return set()

        invented: set[Path] = set()
        defaulted: set[Path] = set()
        for place, below in list(schemas.gaps(obj, schema))[:MOST_VARIED]:
            found = await following(place, schemas.sample(below), below)
            (defaulted if "default" in below else invented).update(found)
        for field in list(schemas.scalars(sections(obj), schema))[:MOST_VARIED]:
            if defaulted:
                defaulted -= await following(*field)
        # Where the sample is an empty mapping, the difference shows only below it.
        return [
            path if at(converted, path) is not ABSENT or at(converted, path[:-1]) else path[:-1]
            for path in invented | defaulted
        ]

    async def _run(self, route: Sequence[Conversion], obj: Object) -> Object:
        """Call the user's functions, which see none of Tenure's annotations."""
        own = keeping.own_annotations(obj)
        obj = annotated(obj, {k: v for k, v in annotations_of(obj).items() if k not in own})
        for step in route:
            result = await step.function(self.call, to_type(to_plain(obj), step.source.type))
            fields = to_plain({"spec": result} if isinstance(result, step.target.spec) else result)
            if not isinstance(fields, dict) or not {"spec"} <= fields.keys() <= CONVERTIBLE:
                raise TenureError(
                    f"{name_of(step.function)} must return a {step.target.spec.__name__}, or a "
                    "mapping with spec, and optionally status and metadata"
                )
            metadata = obj["metadata"] | _checked(fields.pop("metadata", {}))
            schema = _schema(step.target)
            obj = with_sections(obj, schemas.pruned(sections(obj) | fields, schema))
            obj |= {"apiVersion": step.target.resource.api_version, "metadata": metadata}
            to_type(obj, step.target.type)
            obj = schemas.filled(obj, schema)
        return obj


def _checked(metadata: Object) -> Object:
    """The API server accepts no other change of the metadata, and fails a list for a bad label."""
    given: Object = {
        key: metadata[key] or {} for key in ("labels", "annotations") if key in metadata
    }
    for part, entries in msgspec.convert(given, dict[str, dict[str, str]]).items():
        for key, value in entries.items():
            if not KEY.fullmatch(key) or (part == "labels" and not LABEL_VALUE.fullmatch(value)):
                raise TenureError(f"Kubernetes would not accept {key!r} among its {part}")
    return given
