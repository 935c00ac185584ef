"""One cached object, which is kept as JSON and decoded only for those who read it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from tenure.kube.decoding import decode_object, raw_object, shallow, unread
from tenure.kube.objects import key_of
from tenure.kube.resources import Object
from tenure.runtime.types.views import IDENTITY, as_metadata


def rank(version: object) -> int:
    """A resourceVersion as a number. It is 0 for one that is none, as an aggregated API's may."""
    return int(version) if isinstance(version, str) and version.isdecimal() else 0


class Entry(msgspec.Struct, gc=False):
    """One cached object."""

    uid: str
    resource_version: str
    # As JSON, an object is several times smaller, and every reader gets a copy of its own.
    json: bytes
    # As JSON, the entries of managedFields that our own applies have made.
    applied: bytes = b""

    @classmethod
    def of(cls, obj: Object, *, metadata_only: bool, applier: str = "") -> "Entry":
        """`applier` begins the names of our field managers. `obj` may be a writer's answer too."""
        kept = as_metadata(obj) if metadata_only else obj | {"metadata": dict(obj["metadata"])}
        managed = kept["metadata"].pop("managedFields", None)
        applied = _applies(managed, applier) if managed and applier and not metadata_only else b""
        return cls(
            kept["metadata"]["uid"], kept["metadata"]["resourceVersion"], _json(kept), applied
        )

    @property
    def version(self) -> int:
        return rank(self.resource_version)

    def decode(self, decoder: Callable[[bytes], Any] = msgspec.json.decode) -> Any:
        """Return the whole object, or raise `msgspec.ValidationError`."""
        if why := unread(json := shallow(self.json)):
            raise msgspec.ValidationError(f"{key_of(self.identity())} cannot be read: {why}")
        return decoder(json)

    def partial(self) -> Object:
        """Return the object, with a placeholder for any part that cannot be read."""
        return decode_object(self.json)

    def identity(self) -> Object:
        """Return the apiVersion, kind and metadata, which can always be read."""
        fields = raw_object(self.json)
        known = {key: fields[key] for key in IDENTITY if key in fields}
        return decode_object(msgspec.json.encode(known))


class _Managed(msgspec.Struct, rename="camel", omit_defaults=True):
    """One entry of managedFields."""

    manager: str = ""
    operation: str = ""
    api_version: str = ""
    subresource: str = ""
    fields_v1: msgspec.Raw = msgspec.Raw(b"{}")


_managed = msgspec.json.Decoder(list[_Managed]).decode


def _applies(managed: object, applier: str) -> bytes:
    json = msgspec.json.encode(managed)
    entries = _managed(shallow(json)) if b'"Apply"' in json and applier.encode() in json else ()
    applies = (each for each in entries if each.operation == "Apply" and not each.subresource)
    ours = [each for each in applies if each.manager.startswith(applier)]
    return _json(ours) if ours else b""


def _json(value: object) -> bytes:
    # Copied, because the encoder's own result keeps up to half as much again in spare room.
    return bytes(memoryview(msgspec.json.encode(value)))


@dataclass
class Update:
    """One change of an entry. All its listeners share one decoding, if any needs one."""

    key: str
    old: Entry | None
    new: Entry | None

    @cached_property
    def objects(self) -> tuple[Object | None, Object | None]:
        return _shown(self.old), _shown(self.new)


def _shown(entry: Entry | None) -> Object | None:
    try:
        return entry.partial() if entry else None
    except msgspec.DecodeError:
        # A field that the API server stores as raw JSON can hold a number such as 1e999.
        return entry.identity() if entry else None
