"""One controller: what it follows, and which object each change concerns."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from tenure.kube.resources import Object
from tenure.runtime import metrics
from tenure.runtime.cache import Cache, Keys, keys_from
from tenure.runtime.context import Context
from tenure.runtime.queue import Queue

Reconciler = Callable[[Any, Context], Awaitable[None]]


class Inbox(Protocol):
    def changed(self, key: str) -> None: ...

    def demand(self, key: str) -> None: ...


@dataclass
class Controller:
    name: str
    primary: Cache[Any]
    reconcile: Reconciler
    finalizer: tuple[str, Reconciler] | None
    owns: list[Cache[Any]]
    watches: list[tuple[Cache[Any], Keys]]
    workers: int
    # Set only during a term: a standby keeps its caches, and queues nothing.
    inbox: Inbox | None = field(default=None, init=False)
    connected: asyncio.Event = field(default_factory=asyncio.Event, init=False)

    @property
    def caches(self) -> list[Cache[Any]]:
        return [self.primary, *self.owns, *(cache for cache, _ in self.watches)]

    async def connect(self, also_read: list[Cache[Any]]) -> None:
        """Wait for every cache that it may read: one still filling would show objects as absent."""
        # A standby exports every series too, the queue's included.
        Queue(self.name)
        for result in metrics.RESULTS:
            metrics.RECONCILES.labels(self.name, result)
        metrics.ERRORS.labels(self.name)
        metrics.TIME.labels(self.name)
        metrics.RETRIES.labels(self.name, self.name)
        metrics.WORKERS.labels(self.name).set(self.workers)
        for cache in (*self.caches, *also_read):
            await cache._synced.wait()
        self.primary._informer.listen(self._changed, replay=False)
        for cache, keys in (*((cache, self._owners) for cache in self.owns), *self.watches):
            cache._informer.listen(partial(self._related_changed, keys), replay=False)
        self.connected.set()

    async def caught_up(self, also_read: list[Cache[Any]]) -> None:
        """Wait out an outage: an object that a predecessor cleaned up must not be set up again."""
        await self.connected.wait()
        caches = (*self.caches, *also_read)
        while behind := [cache for cache in caches if not cache._informer.synced.is_set()]:
            await behind[0]._informer.synced.wait()

    def _changed(self, key: str, old: Object | None, new: Object | None) -> None:
        if self.inbox:
            self.inbox.changed(key)

    def _related_changed(self, keys: Keys, _: str, old: Object | None, new: Object | None) -> None:
        if self.inbox:
            for key in keys_from(keys, old) | keys_from(keys, new):
                self.inbox.demand(key)

    def _owners(self, obj: Object) -> Iterator[str]:
        resource, metadata = self.primary._informer.selection.resource, obj["metadata"]
        for owner in metadata.get("ownerReferences") or []:
            if (owner["apiVersion"].rpartition("/")[0], owner["kind"]) == (
                resource.group,
                resource.kind,
            ):
                home = f"{metadata.get('namespace')}/" if resource.namespaced else ""
                yield home + owner["name"]
