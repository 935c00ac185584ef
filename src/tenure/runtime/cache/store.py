"""One cache during one run: its objects and indexes, and whether they can be trusted."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Any

import msgspec

from tenure.concurrency import first_of
from tenure.election import clock
from tenure.errors import TenureError
from tenure.kube.discovery import Discovery, NotServed
from tenure.kube.errors import KubeError
from tenure.kube.listwatch import Selection
from tenure.kube.objects import key_of
from tenure.kube.resources import Object, Resource
from tenure.log import RepeatFilter, log
from tenure.runtime.cache.entry import Entry, Update
from tenure.runtime.cache.informer import Informer, Informers, Listener
from tenure.runtime.spec.declarations import CacheSpec, Keys, name_of
from tenure.runtime.types.convert import load

DISCOVERY_PAUSE = 1.0
# How long a cache may fail to fill for the first time, if the renew deadline is longer still.
FIRST_FILL_PATIENCE = 10.0

# Called with what failed, and the error of a user's function.
Report = Callable[[str, BaseException], None]


class CacheUnusable(TenureError, RuntimeError):
    """A cache was read that does not know what exists, and so would have shown it as absent."""


@dataclass
class Reads:
    """The caches that one controller names or has been seen to read."""

    stores: set["Store"] = field(default_factory=set)
    # Whether a read has raised `CacheUnusable`, which leaves work undone.
    refused: bool = False
    # The keys that were due while their namespace was lost.
    deferred: set[str] = field(default_factory=set)

    @property
    def lost(self) -> set[str]:
        """The namespaces that some of these caches cannot follow."""
        return {namespace for store in list(self.stores) for namespace in store.lost}

    def defers(self, key: str) -> bool:
        """Whether an object has to wait for its namespace, in which case that is noted."""
        if lost := key.rpartition("/")[0] in self.lost:
            self.deferred.add(key)
        return lost


# Where cache reads are recorded: the `Reads` of the controller or task whose code is running.
reader: ContextVar[Reads | None] = ContextVar("tenure_reader", default=None)
# Whether the code that is running only maps an object to keys, for which part of a cache will do.
_mapping = ContextVar("tenure_mapping", default=False)


def keys_from(
    function: Keys, obj: Object | None, report: Report | None, reads: Reads | None = None
) -> set[str]:
    """Call a user's key function. Errors are only reported, since raising would stop the watch."""
    if not obj:
        return set()
    tokens = reader.set(reads), _mapping.set(True)
    try:
        return {keys} if isinstance(keys := function(obj), str) else set(keys)
    except CacheUnusable:
        # The controller reconciles every object once the cache is back.
        return set()
    except (Exception, SystemExit) as error:
        if report:
            report(f"{name_of(function)} failed on the {obj['kind']} {key_of(obj)}", error)
        return set()
    finally:
        reader.reset(tokens[0])
        _mapping.reset(tokens[1])


class Store:
    """The objects of one `CacheSpec`, from one informer for each watched namespace."""

    # Known once there have been informers.
    resource: Resource

    def __init__(self, spec: CacheSpec, report: Report | None = None) -> None:
        self.spec, self._report = spec, report
        self.decode = msgspec.json.Decoder(spec.type or Any, dec_hook=load).decode
        # These two are empty while the resource is not served.
        self.informers: list[Informer] = []
        self.entries: dict[str, Entry] = {}
        self.indexes: dict[str, dict[str, set[str]]] = {name: {} for name in spec.indexes}
        self.filled = asyncio.Event()
        # Why the cache cannot be used. Empty while it is usable, or filling for the first time.
        self.failure = ""
        # The namespaces that have failed while others have not, and why.
        self.lost: dict[str, str] = {}
        # Since when, and why, the resource cannot be discovered.
        self._undiscovered: tuple[float | None, str] = None, ""
        # The informers whose first list is still to come, and since when.
        self._unlisted: dict[Informer, float] = {}
        self._listeners: list[tuple[Listener, Callable[[], object]]] = []

    @property
    def followed(self) -> list[Informer]:
        return [each for each in self.informers if each.selection.namespace not in self.lost]

    @property
    def problem(self) -> str:
        """Why the objects may be behind."""
        problems = [each.problem for each in self.informers] or [self._undiscovered[1]]
        return "; ".join(dict.fromkeys(filter(None, problems)))

    def readable(self, namespace: str | None = None) -> "Store":
        """The gate of every read. It raises unless the cache knows `namespace`, or all of them."""
        if reads := reader.get():
            reads.stores.add(self)
        if why := self.failure or ("" if self.filled.is_set() else "it has not been filled yet"):
            if reads:
                reads.refused = True
        elif namespace:
            why = self.lost.get(namespace, "")
        elif self.lost and not _mapping.get():
            why = f"{'; '.join(self.lost.values())}. Give namespace= to read any other namespace"
        if why:
            raise CacheUnusable(f"the cache of {self.spec.resource} cannot be read: {why}")
        return self

    def awaited(self) -> list[asyncio.Event]:
        """The events to wait for until the objects are current. Empty if they are."""
        events = [self.filled, *(each.synced for each in self.followed)]
        return [event for event in events if not event.is_set()]

    def assess(self, now: float, renew_deadline: float) -> None:
        """Note what has been behind for too long, until it has caught up."""
        filled = self.filled.is_set()
        patience = renew_deadline if filled else min(renew_deadline, FIRST_FILL_PATIENCE)
        lost: dict[str, str] = {}
        for each in self.informers:
            place = each.selection.namespace or ""
            since = None if each.reopening else each.behind_since
            since = self._unlisted.get(each, since) if filled else since
            had_failed = self.failure or place in self.lost
            if since is not None and (had_failed or now - since >= patience):
                lost[place] = each.problem or f"the cache of {self.spec.resource} is stale"
        if not self.informers:
            since, problem = self._undiscovered
            self.failure = problem if since is not None and now - since >= patience else ""
        elif len(lost) == len(self.informers):
            self.failure, self.lost = "; ".join(dict.fromkeys(lost.values())), {}
        else:
            self.lost = {place: f"in the namespace {place}, {why}" for place, why in lost.items()}
            self._note_filled()
            self.failure = "" if self.filled.is_set() else self.failure

    def _note_filled(self) -> None:
        if not any(each in self._unlisted for each in self.followed):
            self.filled.set()

    def listen(self, listener: Listener, wanted: Callable[[], object] = lambda: True) -> None:
        """Call `listener` for each change that comes while it is `wanted`."""
        self._listeners.append((listener, wanted))

    async def fill(
        self, discovery: Discovery, informers: Informers, namespaces: Sequence[str]
    ) -> None:
        """Follow the objects in `namespaces`, or in all of them, in whichever version is served."""
        while True:
            resource, owner = await self._discover(discovery, informers)
            self._let_go(informers)
            spec, self.resource = self.spec, resource
            selectors = spec.labels, spec.fields, spec.metadata_only
            self.informers = [
                informers.shared(Selection(resource, place, *selectors, owned_by=owner))
                for place in (namespaces if namespaces and resource.namespaced else [None])
            ]
            self._unlisted = dict.fromkeys(self.informers, clock.now())
            for informer in self.informers:
                self._follow(informer)
            await self._replaced(discovery, informers)

    def _follow(self, informer: Informer) -> None:
        informer.receivers.append(self._take)
        informer.on_synced.append(self._synced)
        for key, entry in informer.entries.items():
            self._take(Update(key, None, entry))()
        if informer.synced.is_set():
            self._synced(informer)

    def _synced(self, informer: Informer) -> None:
        """After an informer's first list, drop what only its predecessor had."""
        if self._unlisted.pop(informer, None) is not None:
            place = informer.selection.namespace
            for key in self.entries.keys() - informer.entries.keys():
                if not place or key.startswith(f"{place}/"):
                    self._take(Update(key, None, None))()
            self._note_filled()

    def _let_go(self, informers: Informers) -> None:
        old, self.informers, self.lost = self.informers, [], {}
        for informer in old:
            informer.receivers.remove(self._take)
            informer.on_synced.remove(self._synced)
            informers.release(informer)

    async def _replaced(self, discovery: Discovery, informers: Informers) -> None:
        """Return once another version is served in place of ours, or an optional CRD has gone."""
        while True:
            await first_of(*(each.unserved.wait() for each in self.informers))
            with suppress(KubeError):
                if await self._is_absent(discovery, informers):
                    return
                if (resource := await discovery.named(self.spec.resource)) != self.resource:
                    log.info("following %s in %s from now on", resource.name, resource.version)
                    return
            await asyncio.sleep(DISCOVERY_PAUSE)

    async def _is_absent(self, discovery: Discovery, informers: Informers) -> bool:
        # An API server that is still starting may not have loaded the CRDs.
        return (
            self.spec.optional
            and (not self.entries or await informers.client.is_ready())
            and await discovery.is_absent(self.spec.resource)
        )

    async def _discover(
        self, discovery: Discovery, informers: Informers
    ) -> tuple[Resource, tuple[str, str] | None]:
        """Return the resource, and the group and kind of the owner that its objects must have."""
        warnings, since = RepeatFilter(), inf
        while True:
            try:
                if not await self._is_absent(discovery, informers):
                    owner = await discovery.named(name) if (name := self.spec.owned_by) else None
                    resource = await discovery.named(self.spec.resource)
                    return resource, (owner.group, owner.kind) if owner else None
                for key in list(self.entries):
                    self._take(Update(key, None, None))()
                self._let_go(informers)
                self._undiscovered, since = (None, ""), inf
                self.filled.set()
            except KubeError as error:
                # A missing CRD is a definite answer, which needs no patience.
                since = -inf if isinstance(error, NotServed) else min(since, clock.now())
                self._undiscovered = since, f"waiting for {self.spec.resource}: {error}"
                warnings.warn(self._undiscovered[1])
            await asyncio.sleep(DISCOVERY_PAUSE)

    def _take(self, update: Update) -> Callable[[], None]:
        """Show an update in the entries and indexes. Return what tells the listeners of it."""
        # The entry that it replaces may have come from an informer of another version.
        if (old := self.entries.get(key := update.key)) is not update.old:
            update = Update(key, old, update.new)
        if update.new:
            self.entries[key] = update.new
        else:
            self.entries.pop(key, None)
        if self.indexes:
            self._index(key, *update.objects)
        return partial(self._tell, update)

    def _tell(self, update: Update) -> None:
        for listener, wanted in self._listeners:
            if wanted():
                listener(update.key, *update.objects)

    def _index(self, key: str, old: Object | None, new: Object | None) -> None:
        for name, function in self.spec.indexes.items():
            index, values = self.indexes[name], keys_from(function, new, self._report)
            for value in keys_from(function, old, None) - values:
                index.get(value, set()).discard(key)
                if not index.get(value):
                    index.pop(value, None)
            for value in values:
                index.setdefault(value, set()).add(key)
