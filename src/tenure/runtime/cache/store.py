"""What reconcilers read: a collection kept in sync on every replica."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from math import inf
from typing import Any, Generic, TypeVar

import msgspec

from tenure.election import clock
from tenure.errors import TenureError
from tenure.kube.discovery import Discovery, NotServed, split_resource
from tenure.kube.errors import KubeError
from tenure.kube.listwatch import Selection
from tenure.kube.objects import join_key
from tenure.kube.resources import Object
from tenure.log import RepeatFilter, log
from tenure.runtime.cache.informer import Entry, Informer
from tenure.runtime.cache.informers import InformerGroup, Informers
from tenure.runtime.types.convert import check_shape, load

T = TypeVar("T")
Keys = Callable[[Object], Iterable[str]]

DISCOVERY_PAUSE = 1.0
# How long a cache may fail to fill for the first time, if the renew deadline is longer still.
FIRST_FILL_PATIENCE = 10.0


class CacheFailed(TenureError):
    """A controller read a cache that has failed, and so might have shown objects as absent."""


@dataclass
class Reads:
    """The caches that one controller has been seen to read, since it need not declare them."""

    caches: set["Cache[Any]"] = field(default_factory=set)
    # Whether a read has raised `CacheFailed`, which leaves work undone.
    refused: bool = False


# Where cache reads are recorded: the `Reads` of the controller or task whose code is running.
reader: ContextVar[Reads | None] = ContextVar("tenure_reader", default=None)


def keys_from(function: Keys, obj: Object | None, reads: Reads | None = None) -> set[str]:
    """Call a user's key function. Errors are only logged, since raising would stop the watch."""
    token = reader.set(reads)
    try:
        keys = function(obj) if obj else ()
        return {keys} if isinstance(keys, str) else set(keys)
    except CacheFailed:
        # The controller reconciles every object once the cache is back.
        return set()
    except Exception:
        log.exception("%r failed on %s", function, obj and obj["metadata"]["name"])
        return set()
    finally:
        reader.reset(token)


class Cache(Generic[T]):
    """The objects of one resource. Made by `Manager.cache`; every read returns a fresh copy."""

    def __init__(
        self,
        resource: str,
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
        indexes: Mapping[str, Keys] | None = None,
        shape: type[T] | None = None,
    ) -> None:
        split_resource(resource)
        self._name = resource
        self._selectors = labels, fields, metadata_only
        self._indexers = dict(indexes or {})
        self._shape = shape
        check_shape(shape or Any)
        self._decoder: msgspec.json.Decoder[T] = msgspec.json.Decoder(shape or Any, dec_hook=load)
        # Set once the resource has been discovered.
        self._informer: Informer | InformerGroup
        self._reset()

    def _reset(self) -> None:
        vars(self).pop("_informer", None)
        self._indexes: dict[str, dict[str, set[str]]] = {name: {} for name in self._indexers}
        self._synced = asyncio.Event()
        # Why the cache cannot be used. Empty while it is usable, or filling for the first time.
        self._failure = ""
        # Since when, and why, the resource cannot be discovered.
        self._undiscovered: tuple[float | None, str] | None = None, ""
        # The objects that do not fit the type, and have been reported as they are now.
        self._misfits: set[str] = set()

    def get(self, name: str, namespace: str | None = None) -> T | None:
        entry = self._entries().get(join_key(namespace, name))
        return self._decoder.decode(entry.json) if entry else None

    def keys(self, index: str | None = None, value: str = "") -> list[str]:
        """The `namespace/name` of every object, or of those that `index` files under `value`."""
        self._note_read()
        return sorted(self._indexes[index].get(value, ()) if index else self._entries())

    def list(self, index: str | None = None, value: str = "") -> list[T]:
        """Every object, or those that `index` files under `value`, that fits the cache's type."""
        entries, objects = self._entries(), []
        for key in self.keys(index, value):
            try:
                # For a reader in a thread, the object may have gone since.
                if entry := entries.get(key):
                    objects.append(self._decoder.decode(entry.json))
            except msgspec.ValidationError as error:
                if key not in self._misfits:
                    self._misfits.add(key)
                    log.warning("lists of %s leave out %s: %s", self._name, key, error)
        return objects

    def _note_read(self) -> None:
        if reads := reader.get():
            reads.caches.add(self)
            if self._failure:
                reads.refused = True
                raise CacheFailed(f"the cache of {self._name} cannot be read: {self._failure}")

    def _entries(self) -> dict[str, Entry]:
        self._note_read()
        if not self._synced.is_set():
            raise RuntimeError(
                f"the cache of {self._name} is not in sync; read it in a reconciler or a "
                "while_leading task"
            )
        return self._informer.entries

    def _assess(self, now: float, renew_deadline: float) -> None:
        """Set `_failure` once the cache has been behind for too long, until it has caught up."""
        since, problem = self._undiscovered or (
            self._informer.behind_since,
            self._informer.problem,
        )
        filled = self._synced.is_set()
        patience = renew_deadline if filled else min(renew_deadline, FIRST_FILL_PATIENCE)
        if since is None:
            if filled:
                self._failure = ""
        elif now - since >= patience and (filled or problem):
            self._failure = problem or f"the cache of {self._name} is stale"

    async def _connect(
        self, discovery: Discovery, informers: Informers, namespaces: Sequence[str]
    ) -> None:
        """Fill the cache from `namespaces`, or from all of them if there are none."""
        warnings, since = RepeatFilter(), inf
        while True:
            try:
                resource = await discovery.named(self._name)
                break
            except KubeError as error:
                # A missing CRD is a definite answer, which needs no patience.
                since = -inf if isinstance(error, NotServed) else min(since, clock.now())
                self._undiscovered = since, f"waiting for {self._name}: {error}"
                warnings.warn(self._undiscovered[1])
            await asyncio.sleep(DISCOVERY_PAUSE)
        places = namespaces if namespaces and resource.namespaced else [None]
        selections = [Selection(resource, place, *self._selectors) for place in places]
        self._informer, self._undiscovered = informers.shared(selections), None
        if self._shape:
            self._informer.listen(lambda key, *_: self._misfits.discard(key), replay=False)
        if self._indexers:
            self._informer.listen(self._index)
        for event in self._informer.awaited():
            await event.wait()
        self._synced.set()

    def _index(self, key: str, old: Object | None, new: Object | None) -> None:
        for name, function in self._indexers.items():
            index, values = self._indexes[name], keys_from(function, new)
            for value in keys_from(function, old) - values:
                index.get(value, set()).discard(key)
                if not index.get(value):
                    index.pop(value, None)
            for value in values:
                index.setdefault(value, set()).add(key)
