"""One cache during one run: its objects and indexes, and whether they can be trusted."""

import asyncio
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Any

import msgspec

from tenure.election import clock
from tenure.errors import TenureError
from tenure.kube.discovery import Discovery, NotServed
from tenure.kube.errors import KubeError
from tenure.kube.listwatch import Selection
from tenure.kube.resources import Object, Resource
from tenure.log import RepeatFilter, log
from tenure.runtime.cache.informer import Entry, Informer, Informers, Listener
from tenure.runtime.spec.declarations import CacheSpec, Keys
from tenure.runtime.types.convert import load

DISCOVERY_PAUSE = 1.0
# How long a cache may fail to fill for the first time, if the renew deadline is longer still.
FIRST_FILL_PATIENCE = 10.0


class CacheUnusable(TenureError, RuntimeError):
    """A cache was read that does not know what exists, and so would have shown it as absent."""


@dataclass
class Reads:
    """The caches that one controller names or has been seen to read."""

    stores: set["Store"] = field(default_factory=set)
    # Whether a read has raised `CacheUnusable`, which leaves work undone.
    refused: bool = False


# Where cache reads are recorded: the `Reads` of the controller or task whose code is running.
reader: ContextVar[Reads | None] = ContextVar("tenure_reader", default=None)


def keys_from(function: Keys, obj: Object | None, reads: Reads | None = None) -> set[str]:
    """Call a user's key function. Errors are only logged, since raising would stop the watch."""
    token = reader.set(reads)
    try:
        keys = function(obj) if obj else ()
        return {keys} if isinstance(keys, str) else set(keys)
    except CacheUnusable:
        # The controller reconciles every object once the cache is back.
        return set()
    except Exception:
        log.exception("%r failed on %s", function, obj and obj["metadata"]["name"])
        return set()
    finally:
        reader.reset(token)


class Store:
    """The objects of one `CacheSpec`, from one informer for each watched namespace."""

    def __init__(self, spec: CacheSpec) -> None:
        self.spec = spec
        self.decode = msgspec.json.Decoder(spec.type or Any, dec_hook=load).decode
        # These two are empty until the resource has been discovered.
        self.informers: list[Informer] = []
        self.entries: dict[str, Entry] = {}
        self.indexes: dict[str, dict[str, set[str]]] = {name: {} for name in spec.indexes}
        self.filled = asyncio.Event()
        # Why the cache cannot be used. Empty while it is usable, or filling for the first time.
        self.failure = ""
        # The objects that do not fit the type, and have been reported as they are now.
        self.misfits: set[str] = set()
        # Since when, and why, the resource cannot be discovered.
        self._undiscovered: tuple[float | None, str] = None, ""

    @property
    def resource(self) -> Resource:
        return self.informers[0].selection.resource

    @property
    def problem(self) -> str:
        """Why the objects may be behind."""
        problems = [each.problem for each in self.informers] or [self._undiscovered[1]]
        return "; ".join(dict.fromkeys(filter(None, problems)))

    def readable(self) -> "Store":
        """The gate of every read. It raises unless the cache is full and has not failed."""
        if reads := reader.get():
            reads.stores.add(self)
        if why := self.failure or ("" if self.filled.is_set() else "it has not been filled yet"):
            if reads:
                reads.refused = True
            raise CacheUnusable(f"the cache of {self.spec.resource} cannot be read: {why}")
        return self

    def awaited(self) -> list[asyncio.Event]:
        """The events to wait for until the objects are current. Empty if they are."""
        events = [self.filled, *(each.synced for each in self.informers)]
        return [event for event in events if not event.is_set()]

    def assess(self, now: float, renew_deadline: float) -> None:
        """Set `failure` once the cache has been behind for too long, until it has caught up."""
        behind = [None if each.reopening else each.behind_since for each in self.informers]
        times = behind or [self._undiscovered[0]]
        since = min((each for each in times if each is not None), default=None)
        filled = self.filled.is_set()
        patience = renew_deadline if filled else min(renew_deadline, FIRST_FILL_PATIENCE)
        if since is None:
            if filled:
                self.failure = ""
        elif now - since >= patience and (filled or self.problem):
            self.failure = self.problem or f"the cache of {self.spec.resource} is stale"

    def listen(self, listener: Listener, *, replay: bool = False) -> None:
        for informer in self.informers:
            informer.listen(listener, replay=replay)

    async def fill(
        self, discovery: Discovery, informers: Informers, namespaces: Sequence[str]
    ) -> None:
        """Follow the objects in `namespaces`, or in all of them if there are none."""
        spec, resource = self.spec, await self._discover(discovery)
        places = namespaces if namespaces and resource.namespaced else [None]
        self.informers = [
            informers.shared(
                Selection(resource, place, spec.labels, spec.fields, spec.metadata_only)
            )
            for place in places
        ]
        if places[1:]:
            for informer in self.informers:
                informer.listen(partial(self._mirror, informer), replay=True)
        else:
            self.entries = self.informers[0].entries
        if spec.type:
            self.listen(lambda key, *_: self.misfits.discard(key))
        if spec.indexes:
            self.listen(self._index, replay=True)
        for informer in self.informers:
            await informer.synced.wait()
        self.filled.set()

    async def _discover(self, discovery: Discovery) -> Resource:
        warnings, since = RepeatFilter(), inf
        while True:
            try:
                return await discovery.named(self.spec.resource)
            except KubeError as error:
                # A missing CRD is a definite answer, which needs no patience.
                since = -inf if isinstance(error, NotServed) else min(since, clock.now())
                self._undiscovered = since, f"waiting for {self.spec.resource}: {error}"
                warnings.warn(self._undiscovered[1])
            await asyncio.sleep(DISCOVERY_PAUSE)

    def _mirror(self, informer: Informer, key: str, _: Object | None, new: Object | None) -> None:
        if new:
            self.entries[key] = informer.entries[key]
        else:
            del self.entries[key]

    def _index(self, key: str, old: Object | None, new: Object | None) -> None:
        for name, function in self.spec.indexes.items():
            index, values = self.indexes[name], keys_from(function, new)
            for value in keys_from(function, old) - values:
                index.get(value, set()).discard(key)
                if not index.get(value):
                    index.pop(value, None)
            for value in values:
                index.setdefault(value, set()).add(key)
