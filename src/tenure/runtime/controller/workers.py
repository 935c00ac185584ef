"""A controller's queue and workers for one term."""

import asyncio
import logging
import random
import time
from functools import partial
from math import inf

import msgspec

from tenure.election.core.layout import bucket_of
from tenure.errors import PermanentError, TenureError
from tenure.inprocess.term import AsyncTerm
from tenure.kube.errors import ApiError
from tenure.kube.resources import Object
from tenure.runtime.cache.informer import Entry
from tenure.runtime.client.events import Recorder
from tenure.runtime.client.kube import Kube
from tenure.runtime.client.ownership import Writer
from tenure.runtime.client.requests import ClusterAccess, Requests
from tenure.runtime.client.writes import Write, own_versions
from tenure.runtime.context.context import Context
from tenure.runtime.controller import finalizers
from tenure.runtime.controller.controller import Controller, Reconciler
from tenure.runtime.controller.hot_loops import GAP, HotLoops
from tenure.runtime.controller.scheduler import LONGEST_BACKOFF, Queue, backoff
from tenure.runtime.replica.hooks import log_failure, within
from tenure.runtime.types.convert import to_shape
from tenure.runtime.types.merging import bare

# A resync comes up to this share early, so that objects do not stay in step.
RESYNC_JITTER = 0.1


def _retry_after(error: BaseException | None) -> float:
    """How long the API server asked us to wait, even if the reconciler wrapped its answer."""
    seen = set()
    while error and id(error) not in seen:
        if isinstance(error, ApiError):
            return min(error.retry_after or 0, LONGEST_BACKOFF)
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return 0


class Workers:
    """One controller's queue and worker tasks, for one term of one bucket.

    The workers call the reconciler for each object that has changed, skip versions that they have
    already handled, and retry failures with backoff. `manager` is the name of the manager's lock.
    """

    def __init__(
        self,
        controller: Controller,
        access: ClusterAccess,
        recorder: Recorder,
        term: AsyncTerm,
        manager: str,
        bucket: int = 0,
    ) -> None:
        self.queue = Queue(controller.pool)
        self._bucket = bucket
        self._controller = controller
        self._access = access
        self._recorder = recorder
        self._term = term
        self._writer = Writer(manager, controller.name)
        self._metrics = controller.metrics
        self._entries = controller.primary._informer.entries
        self._selection = controller.primary._informer.selection
        # The versions of each object that need no further reconcile.
        self._handled: dict[str, tuple[int, ...]] = {}
        # The objects that wait out a Retry-After or the pause of a hot loop. A change ends neither,
        # except that somebody else's change ends such a pause.
        self._held: dict[str, asyncio.TimerHandle] = {}
        self._loops = HotLoops()
        # The objects to reconcile even if their version has been handled.
        self._demanded: set[str] = set()
        # Each object's uid and its failures in a row. A new object of the same name starts afresh.
        self._failures: dict[str, tuple[str, int]] = {}
        # The pending retry or requeue of each object, and how long a wait it began as.
        self._timers: dict[str, tuple[asyncio.TimerHandle, float]] = {}

    async def run(self) -> None:
        """Work until the queue is closed and the running reconciles have ended."""
        # Start with the objects that changed last, which the last leader may have left half done.
        entries, shards = self._entries, self._controller.shards
        keys = [key for key in entries if shards == 1 or bucket_of(key, shards) == self._bucket]
        self.queue.sweep(sorted(keys, key=lambda key: entries[key].version, reverse=True))
        self._controller.inboxes[self._bucket] = self
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(self._controller.workers):
                    workers.create_task(self._work())
        finally:
            del self._controller.inboxes[self._bucket]
            self.queue.close()
            for timer in (*(timer for timer, _ in self._timers.values()), *self._held.values()):
                timer.cancel()

    def changed(self, key: str) -> None:
        self.queue.add(key)

    def demand(self, key: str) -> None:
        """Reconcile an object although it has not changed itself."""
        if key in self._entries:
            self._demanded.add(key)
            self.queue.add(key)

    def waiting(self) -> list[tuple[str, float, int]]:
        """Each object that is to come back, with its wait and its failures in a row."""
        waits = {key: wait for key, (_, wait) in self._timers.items()} | dict.fromkeys(
            self._held, 0
        )
        return [(key, wait, self._failures.get(key, ("", 0))[1]) for key, wait in waits.items()]

    def retry_all(self) -> None:
        for key in self._failures:
            self.demand(key)
        self._failures.clear()

    def noticed(self, key: str, old: Object | None, new: Object | None) -> None:
        """Take in the change for which an object is about to be queued."""
        if self._loops.ended_by(key, old, new) and key in self._held and key not in self._failures:
            self._held[key].cancel()
            self._release(key)

    async def _work(self) -> None:
        while self._term.remaining and (key := await self.queue.take()):
            try:
                await self._process(key)
            finally:
                self.queue.done(key)
            # A reconciler that never waits must not starve the watches and the signals.
            await asyncio.sleep(0)

    async def _process(self, key: str) -> None:
        if key in self._held:
            return
        entry, demanded = self._entries.get(key), key in self._demanded
        self._demanded.discard(key)
        if entry and not demanded and entry.version in self._handled.get(key, ()):
            return
        if pending := self._timers.pop(key, None):
            pending[0].cancel()
        if not entry:
            self._handled.pop(key, None)
            self._failures.pop(key, None)
            return
        self._handled[key], started = (entry.version,), time.monotonic()
        self._loops.started(key, started)
        writes: list[Write] = []
        conflict = False
        try:
            after = await self._attempt(key, entry, writes)
        except (Exception, asyncio.CancelledError) as error:
            # The queue is closed before workers are cancelled. Any other cancellation is a failure.
            if self.queue.closed and isinstance(error, asyncio.CancelledError):
                raise
            if not self._term.remaining:
                return
            after, result, writes = self._failed(key, entry, error), "error", []
            conflict = isinstance(error, ApiError) and error.is_conflict()
        else:
            self._failures.pop(key, None)
            result = "success" if after == inf else "requeue_after" if after else "requeue"
        self._metrics.results[result].inc()
        self._metrics.time.observe((ended := time.monotonic()) - started)
        if conflict:
            self._loops.conflicted(key, ended + after)
        else:
            # An object that asks to come back at once is not looping by mistake.
            meant = min(after, self._controller.resync) < GAP
            self._slow_a_loop(key, [] if meant else writes, ended)
        if after < inf:
            self._metrics.retries.inc()
        if result != "error" and (resync := self._controller.resync) < after:
            after = resync * random.uniform(1 - RESYNC_JITTER, 1)
        if after < inf:
            self._timers[key] = (
                asyncio.get_running_loop().call_later(after, self.demand, key),
                after,
            )

    def _slow_a_loop(self, key: str, writes: list[Write], now: float) -> None:
        pause, cause = self._loops.finished(key, writes, now)
        if pause:
            self._held[key] = asyncio.get_running_loop().call_later(pause, self._release, key)
        if cause:
            what = f"{self._controller.name}: {key} reconciles in a hot loop, and is slowed down"
            advice = "Write only what has changed, or give the controller a filter"
            log_failure(what, TenureError(f"{cause}. {advice}"), logging.WARNING)

    async def _attempt(self, key: str, entry: Entry, writes: list[Write]) -> float:
        """Reconcile or clean up an object, and return the seconds until it is due again."""
        obj = entry.decode()
        finalizer, clean_up = self._controller.finalizer or ("", None)
        step = finalizers.next_step(obj, finalizer)
        if step is finalizers.Step.NOTHING:
            return inf
        if step is finalizers.Step.CLEAN_UP and clean_up:
            if (after := await self._call(key, clean_up, obj, writes)) == inf:
                await self._remove_finalizer(key, entry, finalizer)
            return after
        if step is finalizers.Step.ADD_THEN_RECONCILE:
            # Decode first. An object that does not fit the controller's type could never be
            # cleaned up, so a finalizer would block its deletion for ever.
            self._shaped(obj)
            obj = await finalizers.add(self._kube(obj, obj), obj, finalizer)
            self._handled[key] += (int(obj["metadata"]["resourceVersion"]),)
        return await self._call(key, self._controller.reconcile, obj, writes)

    async def _remove_finalizer(self, key: str, entry: Entry, finalizer: str) -> None:
        if (latest := self._entries.get(key, entry)).uid == entry.uid:
            obj = latest.decode()
            await finalizers.remove(self._kube(obj, obj), obj, finalizer, self._selection.resource)
        # The cache shows the clean-up's own writes before it shows the deletion. Mark that version
        # as handled, or those writes would run the clean-up again.
        if (left := self._entries.get(key)) and left.uid == entry.uid:
            self._handled[key] = (left.version,)

    async def _call(
        self, key: str, function: Reconciler, obj: Object, writes: list[Write]
    ) -> float:
        # The reconciler may edit its object, so keep the object's JSON as it was read.
        subject, before = self._shaped(obj), msgspec.json.encode(obj)
        kube, metadata = self._kube(subject, obj), obj["metadata"]
        requests, metadata_only = kube._requests, self._selection.metadata_only
        if not metadata_only:
            entry = Entry(metadata["uid"], int(metadata["resourceVersion"]), before)
            requests.copies.note_entry(entry)
            if subject is obj:
                requests.copies.note_whole(obj)
        context, requests.writes = Context(kube, self._term, self._recorder, key), writes
        own = partial(own_versions, writes, before, self._writer, metadata_only=metadata_only)
        self._term.check()
        try:
            await within(self._controller.timeout, function(subject, context))
        except (Exception, asyncio.CancelledError):
            # The reconciler may have written its object before it failed. Mark those versions as
            # handled, or their watch events would retry the object at once and skip its backoff.
            self._handled[key] += tuple(own(status_only=False))
            raise
        if self._controller.skip_own_status:
            self._handled[key] += tuple(own(status_only=True))
        return context._requeue_after

    def _shaped(self, obj: Object) -> object:
        shape = self._controller.primary._shape
        return to_shape(obj, shape) if shape else obj

    def _kube(self, subject: object, obj: Object) -> Kube:
        controller, uid = self._controller, obj["metadata"]["uid"]
        requests = Requests(
            self._access, self._term.check, self._writer, lambda: controller.needs, uid
        )
        return Kube(requests, subject, obj)

    def _release(self, key: str) -> None:
        del self._held[key]
        self.queue.add(key)

    def _failed(self, key: str, entry: Entry, error: BaseException) -> float:
        """Report a failure, and return the seconds until the next try."""
        name = self._controller.name
        self._metrics.errors.inc()
        if isinstance(error, PermanentError):
            self._failures.pop(key, None)
            self._recorder.record(bare(entry.decode()), "Warning", "PermanentError", str(error))
            message = f"{name}: reconciling {key} failed; next try when it changes"
            log_failure(message, error, reconcile=(name, key))
            return inf
        uid, failures = self._failures.get(key, ("", 0))
        failures = failures + 1 if uid == entry.uid else 1
        self._failures[key] = entry.uid, failures
        if asked := _retry_after(error):
            self._held[key] = asyncio.get_running_loop().call_later(asked, self._release, key)
        wait = max(backoff(failures), asked)
        # Losing one race with another writer is routine, and the retry usually succeeds.
        routine = isinstance(error, ApiError) and error.is_conflict() and failures == 1
        message = f"{name}: reconciling {key} failed; next try in {wait:.1f}s"
        log_failure(message, error, logging.DEBUG if routine else logging.ERROR, (name, key))
        return wait
