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

    @classmethod
    def of(cls, obj: Object, *, metadata_only: bool) -> "Entry":
        """The answer to a write is the writer's too, so `obj` is not edited."""
        kept = as_metadata(obj) if metadata_only else obj | {"metadata": dict(obj["metadata"])}
        kept["metadata"].pop("managedFields", None)
        return cls.holding(kept)

    @classmethod
    def holding(cls, obj: Object) -> "Entry":
        # Copied, because the encoder's own result keeps up to half as much again in spare room.
        encoded = bytes(memoryview(msgspec.json.encode(obj)))
        return cls(obj["metadata"]["uid"], obj["metadata"]["resourceVersion"], encoded)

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
