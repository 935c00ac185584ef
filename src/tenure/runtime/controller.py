"""One controller: what it follows, and which object each change concerns."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from tenure.concurrency import first_of
from tenure.kube.resources import Object
from tenure.log import log
from tenure.runtime import metrics
from tenure.runtime.cache import Cache, Keys, Reads, keys_from
from tenure.runtime.context import Context
from tenure.runtime.queue import Queue
from tenure.runtime.stacks import where

Reconciler = Callable[[Any, Context], Awaitable[None]]

# How often a controller that waits for a cache looks whether the cache has failed instead.
RECHECK = 0.25


class Inbox(Protocol):
    """Where a controller's changes go during a term."""

    queue: Queue

    def changed(self, key: str) -> None: ...

    def demand(self, key: str) -> None: ...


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
    # Set only during a term: a standby keeps its caches, and queues nothing.
    inbox: Inbox | None = field(default=None, init=False)
    connected: asyncio.Event = field(default_factory=asyncio.Event, init=False)
    reads: Reads = field(default_factory=Reads, init=False)
    # Whether every worker is in a reconcile that has run for longer than `stuck_after`.
    stuck: bool = field(default=False, init=False)

    def reset(self) -> None:
        self.connected, self.reads, self.stuck = asyncio.Event(), Reads(), False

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
        """Listen to its caches, once they are full."""
        # A standby exports every series too, the queue's included.
        Queue(self.name)
        for result in metrics.RESULTS:
            metrics.RECONCILES.labels(self.name, result)
        metrics.ERRORS.labels(self.name)
        metrics.TIME.labels(self.name)
        metrics.RETRIES.labels(self.name, self.name)
        metrics.WORKERS.labels(self.name).set(self.workers)
        metrics.CONTROLLER_ABLE.labels(self.name)
        metrics.CONTROLLER_STUCK.labels(self.name)
        for cache in self.caches:
            await cache._synced.wait()
        self.primary._informer.listen(self._changed, replay=False)
        for cache, keys in (*((cache, self._owners) for cache in self.owns), *self.watches):
            cache._informer.listen(partial(self._related_changed, keys), replay=False)
        self.connected.set()

    async def caught_up(self, shared: list[Cache[Any]]) -> None:
        """Wait out an outage: an object that a predecessor cleaned up must not be set up again.

        The reconciler may read any `shared` cache, so those are waited for too, until they fail.
        """
        await self.connected.wait()
        while True:
            caches = self.needs | {cache for cache in shared if not cache._failure}
            # A cache has no informer until its resource has been discovered.
            behind = [cache._synced for cache in caches if not cache._synced.is_set()] or [
                cache._informer.synced for cache in caches if not cache._informer.synced.is_set()
            ]
            if self.able and not behind:
                return
            await first_of(asyncio.sleep(RECHECK), *(event.wait() for event in behind[:1]))

    def review(self) -> None:
        """Pause or resume the workers as the caches allow, and report those that are stuck."""
        able = self.able
        metrics.CONTROLLER_ABLE.labels(self.name).set(able)
        if self.inbox:
            self.inbox.queue.set_paused(not able)
            if able and self.reads.refused:
                self.reads.refused = False
                for key in self.primary._informer.entries:
                    self.inbox.demand(key)
        stuck = self._overdue_workers() >= self.workers
        if stuck and not self.stuck:
            log.error("%s", self.stuck_message)
        elif self.stuck and not stuck:
            log.info("%s: its workers are no longer all stuck", self.name)
        self.stuck = stuck
        metrics.CONTROLLER_STUCK.labels(self.name).set(stuck)

    @property
    def stuck_message(self) -> str:
        return (
            f"{self.name}: all {self.workers} workers have been stuck for over "
            f"{self.stuck_after:g}s, so nothing else is reconciled. Give the reconciler's calls a "
            "timeout, or raise workers= or stuck_after="
        )

    def _overdue_workers(self) -> int:
        """Count them, and name each overdue reconcile once."""
        count, now = 0, time.monotonic()
        for key, job in self.inbox.queue.jobs.items() if self.inbox else ():
            if now - job.since >= self.stuck_after:
                count += bool(job.worker)
                if not job.reported:
                    job.reported = True
                    log.warning(
                        f"{self.name}: reconciling {key} has taken {now - job.since:.0f}s so far; "
                        f"it waits {where(job.worker, job.threads.idents())}"
                    )
        return count

    def _changed(self, key: str, old: Object | None, new: Object | None) -> None:
        if self.inbox:
            self.inbox.changed(key)

    def _related_changed(self, keys: Keys, _: str, old: Object | None, new: Object | None) -> None:
        if self.inbox:
            for key in keys_from(keys, old, self.reads) | keys_from(keys, new, self.reads):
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
