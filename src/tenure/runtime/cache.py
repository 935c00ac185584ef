"""What reconcilers read: a collection kept in sync on every replica."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar

import msgspec

from tenure.kube.discovery import Discovery, NotServed, split_resource
from tenure.kube.errors import KubeError
from tenure.kube.listing import Selection
from tenure.kube.resources import Object
from tenure.log import log
from tenure.runtime.informer import Entry, Informer, Informers

T = TypeVar("T")
Keys = Callable[[Object], Iterable[str]]

DISCOVERY_PAUSE = 1.0


def keys_from(function: Keys, obj: Object | None) -> set[str]:
    """Call a user's function. One odd object must not stop the watch that all the others share."""
    try:
        keys = function(obj) if obj else ()
        return {keys} if isinstance(keys, str) else set(keys)
    except Exception:
        log.exception("%r failed on %s", function, obj and obj["metadata"]["name"])
        return set()


class Cache(Generic[T]):
    """The objects of one resource. Made by `Manager.cache`; every read returns a fresh copy."""

    def __init__(
        self,
        resource: str,
        namespace: str | None,
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
        indexes: Mapping[str, Keys] | None = None,
        shape: type[T] | None = None,
    ) -> None:
        split_resource(resource)
        self._name = resource
        self._scope = namespace, labels, fields, metadata_only
        self._indexers = dict(indexes or {})
        self._indexes: dict[str, dict[str, set[str]]] = {name: {} for name in self._indexers}
        self._shape = shape
        self._decoder: msgspec.json.Decoder[T] = msgspec.json.Decoder(shape or Any)
        self._informer: Informer
        self._synced = asyncio.Event()
        # Synced, or known to be waiting for a CRD.
        self._settled = asyncio.Event()

    def get(self, name: str, namespace: str | None = None) -> T | None:
        entry = self._entries().get(f"{namespace}/{name}" if namespace else name)
        return self._decoder.decode(entry.json) if entry else None

    def keys(self, index: str | None = None, value: str = "") -> list[str]:
        """The `namespace/name` of every object, or of those that `index` files under `value`."""
        return sorted(self._indexes[index].get(value, ()) if index else self._entries())

    def list(self, index: str | None = None, value: str = "") -> list[T]:
        """Every object, or those that `index` files under `value`."""
        entries = self._entries()
        return [self._decoder.decode(entries[key].json) for key in self.keys(index, value)]

    def _entries(self) -> dict[str, Entry]:
        if not self._synced.is_set():
            raise RuntimeError(f"the cache of {self._name} is not in sync; read it in a reconciler")
        return self._informer.entries

    async def _connect(self, discovery: Discovery, informers: Informers) -> None:
        said = ""
        while True:
            try:
                resource = await discovery.named(self._name)
                break
            except KubeError as error:
                if said != (said := f"waiting for {self._name}: {error}"):
                    log.warning("%s", said)
                if isinstance(error, NotServed):
                    self._settled.set()
            await asyncio.sleep(DISCOVERY_PAUSE)
        namespace, labels, fields, metadata_only = self._scope
        namespace = namespace if resource.namespaced else None
        selection = Selection(resource, namespace, labels, fields, metadata_only)
        self._informer = informers.shared(selection)
        if self._indexers:
            self._informer.listen(self._index)
        await self._informer.synced.wait()
        self._synced.set()
        self._settled.set()

    def _index(self, key: str, old: Object | None, new: Object | None) -> None:
        for name, function in self._indexers.items():
            index = self._indexes[name]
            for value in keys_from(function, old):
                index.get(value, set()).discard(key)
                if not index.get(value):
                    index.pop(value, None)
            for value in keys_from(function, new):
                index.setdefault(value, set()).add(key)
