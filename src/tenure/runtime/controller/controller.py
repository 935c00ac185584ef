"""One controller during one run: what it follows, and which object each change concerns."""

import asyncio
from collections.abc import Iterator, Mapping
from functools import partial

from tenure.errors import TenureError
from tenure.kube.objects import join_key, owners_of
from tenure.kube.resources import Object
from tenure.log import log
from tenure.runtime.cache.store import Reads, Store, keys_from
from tenure.runtime.client.access import Access
from tenure.runtime.controller.filters import complete_key, passes
from tenure.runtime.controller.scheduler import Lane
from tenure.runtime.controller.stacks import where
from tenure.runtime.controller.workers import Workers
from tenure.runtime.spec.declarations import CacheSpec, ControllerSpec, Keys


class Controller:
    """Tells the workers of changes, and knows whether they can work at present."""

    def __init__(
        self, spec: ControllerSpec, stores: Mapping[CacheSpec, Store], access: Access, shards: int
    ) -> None:
        self.spec, self.name, self.primary = spec, spec.name, stores[spec.primary]
        self.reads = Reads({stores[cache] for cache in spec.caches})
        self.workers = Workers(spec, self.primary, access, self.reads, shards)
        # Why nothing is reconciled, if every worker has run for longer than `stuck_after`.
        self.stuck = ""
        self._stores, self._report = stores, access.function_failed
        self._lost: set[str] = set()
        # Set once the controller listens to all of its caches.
        self.connected = asyncio.Event()

    @property
    def able(self) -> bool:
        return not any(store.failure for store in list(self.reads.stores))

    async def connect(self) -> None:
        """Listen to the controller's caches, once they are full."""
        for cache in self.spec.caches:
            await self._stores[cache].filled.wait()
        self.primary.listen(self._changed, self._working)
        for cache, keys in (*((each, self._owners) for each in self.spec.owns), *self.spec.watches):
            self._stores[cache].listen(partial(self._related_changed, keys), self._working)
        self.connected.set()

    def _working(self) -> bool:
        """A standby has no use for a change, and so does not decode it."""
        return bool(self.workers.shifts)

    def review(self) -> None:
        """Pause or resume the workers as the caches allow, and report those that are stuck."""
        workers, able = self.workers, self.able
        workers.metrics.able.set(able)
        workers.scheduler.paused = not able
        lost, self._lost = self._lost, self.reads.lost
        self.reads.refused |= bool(lost - self._lost)
        if workers.shifts and able:
            if self.reads.refused:
                deferred, self.reads.deferred, self.reads.refused = (
                    self.reads.deferred,
                    set(),
                    False,
                )
                for key in [*self.primary.entries, *deferred]:
                    workers.force(key, Lane.ROUTINE)
            workers.wake()
        was_stuck, self.stuck = self.stuck, ""
        if self._overdue_workers() >= self.spec.workers:
            self.stuck = (
                f"{self.name}: all {self.spec.workers} workers have been stuck for over "
                f"{self.spec.stuck_after:g}s, so nothing else is reconciled. Give the reconciler's "
                "calls a timeout, or raise workers= or stuck_after="
            )
        if self.stuck and not was_stuck:
            log.error("%s", self.stuck)
        elif was_stuck and not self.stuck:
            log.info("%s: its workers are no longer all stuck", self.name)
        workers.metrics.stuck.set(bool(self.stuck))

    def _overdue_workers(self) -> int:
        """Count the workers whose reconcile is overdue, and log each such reconcile once."""
        count, now = 0, asyncio.get_running_loop().time()
        for key, job in self.workers.jobs.items():
            if now - job.since >= self.spec.stuck_after:
                count += bool(job.task)
                if not job.reported:
                    job.reported = True
                    log.warning(
                        f"{self.name}: reconciling {key} has taken {now - job.since:.0f}s so far; "
                        f"it waits {where(job.task, job.threads.idents())}"
                    )
        return count

    def complete(self, key: object, namespace: str | None = None) -> str:
        """Return `key` with its namespace: its own, the given one, or the only watched one."""
        first, *others = self.primary.informers
        only = None if others else first.selection.namespace
        return complete_key(key, self.primary.resource, namespace or only)

    def takes(self, key: str) -> bool:
        """Whether this replica would reconcile the object now. Any thread may ask."""
        return self.workers.scheduler.covers(key) and key in self.primary.entries

    def _changed(self, key: str, old: Object | None, new: Object | None) -> None:
        if self.workers.scheduler.covers(key) and (
            not (old and new) or passes(self.spec, old, new, self._report)
        ):
            self.workers.observe(key, old, new, itself=True)

    def _related_changed(self, keys: Keys, _: str, old: Object | None, new: Object | None) -> None:
        if self.primary.informers and (obj := new or old):
            before = keys_from(keys, old, None, self.reads) if new else set()
            for given in before | keys_from(keys, obj, self._report, self.reads):
                try:
                    key = self.complete(given, obj["metadata"].get("namespace"))
                except TenureError as error:
                    self._report(f"{self.name}: in watches= for {obj['kind']}", error)
                else:
                    self.workers.observe(key, old, new, itself=False)

    def _owners(self, obj: Object) -> Iterator[str]:
        resource = self.primary.resource
        namespace = obj["metadata"].get("namespace") if resource.namespaced else None
        for owner in owners_of(obj):
            group = owner["apiVersion"].rpartition("/")[0]
            if (group, owner["kind"]) == (resource.group, resource.kind):
                yield join_key(namespace, owner["name"])
