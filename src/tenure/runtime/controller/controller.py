"""One controller: what it follows, and which object each change concerns."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Any, Protocol

from tenure.concurrency import first_of
from tenure.election.core.layout import bucket_of
from tenure.errors import TenureError
from tenure.kube.objects import join_key, owners_of
from tenure.kube.resources import Object
from tenure.log import RepeatFilter, log
from tenure.runtime.cache.informer import Informer
from tenure.runtime.cache.store import Cache, Keys, Reads, keys_from
from tenure.runtime.context.context import Context
from tenure.runtime.controller.filters import When, complete_key, passes
from tenure.runtime.controller.metrics import ControllerMetrics
from tenure.runtime.controller.scheduler import Pool, Queue
from tenure.runtime.controller.stacks import where

Reconciler = Callable[[Any, Context], Awaitable[None]]

# How often a controller that is waiting for a cache checks whether that cache has failed.
RECHECK = 0.25


class Inbox(Protocol):
    """Where a controller's changes go during a term."""

    queue: Queue

    def changed(self, key: str) -> None: ...

    def demand(self, key: str) -> None: ...

    def noticed(self, key: str, old: Object | None, new: Object | None) -> None: ...


@dataclass
class Controller:
    """What was declared for one controller, and whether it can work at present."""

    name: str
    primary: Cache[Any]
    reconcile: Reconciler
    finalizer: tuple[str, Reconciler] | None
    owns: list[Cache[Any]]
    watches: list[tuple[Cache[Any], Keys]]
    workers: int
    stuck_after: float
    timeout: float = inf
    resync: float = inf
    when: When[Any] = None
    skip_own_status: bool = False
    # Set at the start of each run of the manager.
    shards: int = field(default=1, init=False)
    # By bucket, and only during its term: a standby keeps its caches, and queues nothing.
    inboxes: dict[int, Inbox] = field(default_factory=dict, init=False)
    # Set once the controller listens to all of its caches.
    connected: asyncio.Event = field(default_factory=asyncio.Event, init=False)
    reads: Reads = field(default_factory=Reads, init=False)
    # Whether every worker is in a reconcile that has run for longer than `stuck_after`.
    stuck: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        # Register every series now, so that a standby exports zeros.
        self.metrics = ControllerMetrics(self.name, self.workers)
        self.pool = Pool(self.metrics, self.workers)
        self._bad_keys = RepeatFilter(log.error)

    def reset(self) -> None:
        self.connected, self.reads, self.stuck = asyncio.Event(), Reads(), False
        self.pool = Pool(self.metrics, self.workers)

    def inbox_of(self, key: str) -> Inbox | None:
        return self.inboxes.get(bucket_of(key, self.shards)) if self.inboxes else None

    @property
    def caches(self) -> list[Cache[Any]]:
        return [self.primary, *self.owns, *(cache for cache, _ in self.watches)]

    @property
    def needs(self) -> set[Cache[Any]]:
        return {*self.caches, *self.reads.caches}

    @property
    def able(self) -> bool:
        return not any(cache._failure for cache in self.needs)

    async def connect(self) -> None:
        """Listen to the controller's caches, once they are full."""
        for cache in self.caches:
            await cache._synced.wait()
        self.primary._informer.listen(self._changed, replay=False)
        for cache, keys in (*((cache, self._owners) for cache in self.owns), *self.watches):
            cache._informer.listen(partial(self._related_changed, keys), replay=False)
        self.connected.set()

    async def caught_up(self, shared: list[Cache[Any]]) -> None:
        """Wait until the caches that this controller may read are known to be current.

        A stale cache could show an object that the last leader has already cleaned up, and a
        reconcile would set that object up again. The reconciler may read any `shared` cache, so
        each of those is waited for too, unless it has failed.
        """
        await self.connected.wait()
        while True:
            caches = self.needs | {cache for cache in shared if not cache._failure}
            # A cache has no informer until its resource has been discovered.
            behind = [cache._synced for cache in caches if not cache._synced.is_set()] or [
                event for cache in caches for event in cache._informer.awaited()
            ]
            if self.able and not behind:
                return
            await first_of(asyncio.sleep(RECHECK), *(event.wait() for event in behind[:1]))

    def review(self) -> None:
        """Pause or resume the workers as the caches allow, and report those that are stuck."""
        able = self.able
        self.metrics.able.set(able)
        for each in self.inboxes.values():
            each.queue.set_paused(not able)
        if self.inboxes and able and self.reads.refused:
            self.reads.refused = False
            for key in self.primary._informer.entries:
                if inbox := self.inbox_of(key):
                    inbox.demand(key)
        stuck = self._overdue_workers() >= self.workers
        if stuck and not self.stuck:
            log.error("%s", self.stuck_message)
        elif self.stuck and not stuck:
            log.info("%s: its workers are no longer all stuck", self.name)
        self.stuck = stuck
        self.metrics.stuck.set(stuck)

    @property
    def stuck_message(self) -> str:
        return (
            f"{self.name}: all {self.workers} workers have been stuck for over "
            f"{self.stuck_after:g}s, so nothing else is reconciled. Give the reconciler's calls a "
            "timeout, or raise workers= or stuck_after="
        )

    def _overdue_workers(self) -> int:
        """Count the workers whose reconcile is overdue, and log each such reconcile once."""
        count, now = 0, time.monotonic()
        for key, job in (job for each in self.inboxes.values() for job in each.queue.jobs.items()):
            if now - job.since >= self.stuck_after:
                count += bool(job.worker)
                if not job.reported:
                    job.reported = True
                    log.warning(
                        f"{self.name}: reconciling {key} has taken {now - job.since:.0f}s so far; "
                        f"it waits {where(job.worker, job.threads.idents())}"
                    )
        return count

    def complete(self, key: object, namespace: str | None = None) -> str:
        """Return `key` with its namespace: its own, the given one, or the only watched one."""
        informer = self.primary._informer
        only = informer.selection.namespace if isinstance(informer, Informer) else None
        return complete_key(key, informer.selection.resource, namespace or only)

    def takes(self, key: str) -> bool:
        """Whether this replica would reconcile the object now."""
        return bool(self.inbox_of(key)) and key in self.primary._informer.entries

    def enqueue(self, key: str) -> None:
        if inbox := self.inbox_of(key):
            inbox.noticed(key, None, None)
            inbox.demand(key)

    def _changed(self, key: str, old: Object | None, new: Object | None) -> None:
        if inbox := self.inbox_of(key):
            if self.when and old and new:
                finalizer = self.finalizer[0] if self.finalizer else ""
                if not passes(self.when, self.primary._shape, finalizer, old, new):
                    return
            inbox.noticed(key, old, new)
            inbox.changed(key)

    def _related_changed(self, keys: Keys, _: str, old: Object | None, new: Object | None) -> None:
        if self.inboxes and (obj := new or old):
            for given in keys_from(keys, old, self.reads) | keys_from(keys, new, self.reads):
                try:
                    key = self.complete(given, obj["metadata"].get("namespace"))
                except TenureError as error:
                    self._bad_keys.warn(f"{self.name}: in watches= for {obj['kind']}: {error}")
                    continue
                if inbox := self.inbox_of(key):
                    inbox.noticed(key, old, new)
                    inbox.demand(key)

    def _owners(self, obj: Object) -> Iterator[str]:
        resource = self.primary._informer.selection.resource
        namespace = obj["metadata"].get("namespace") if resource.namespaced else None
        for owner in owners_of(obj):
            group = owner["apiVersion"].rpartition("/")[0]
            if (group, owner["kind"]) == (resource.group, resource.kind):
                yield join_key(namespace, owner["name"])
