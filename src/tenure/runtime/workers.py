"""A controller's queue and workers for one term."""

import asyncio
import logging
import time
from math import inf

import msgspec

from tenure.errors import TenureError
from tenure.inprocess.term import AsyncTerm
from tenure.kube.client import APPLY_PATCH
from tenure.kube.errors import ApiError
from tenure.kube.resources import Object
from tenure.log import log
from tenure.runtime import metrics
from tenure.runtime.client.kube import Kube
from tenure.runtime.client.merging import IDENTITY
from tenure.runtime.client.ownership import Writer, explains, mentions
from tenure.runtime.client.requests import ClusterAccess, Requests
from tenure.runtime.context import Context
from tenure.runtime.controller import Controller, Reconciler
from tenure.runtime.informer import Entry
from tenure.runtime.queue import LONGEST_BACKOFF, Queue, backoff
from tenure.runtime.recorder import Recorder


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
    def __init__(
        self,
        controller: Controller,
        connection: ClusterAccess,
        recorder: Recorder,
        term: AsyncTerm,
        manager: str,
    ) -> None:
        self.queue = Queue(controller.name)
        self._controller = controller
        self._connection = connection
        self._recorder = recorder
        self._term = term
        self._writer = Writer(manager, controller.name)
        self._entries = controller.primary._informer.entries
        # The versions of each object that need no reconcile, unless something else has happened.
        self._handled: dict[str, tuple[int, ...]] = {}
        # The objects that wait out a Retry-After, which not even a change cuts short.
        self._held: dict[str, asyncio.TimerHandle] = {}
        self._demanded: set[str] = set()
        # By uid as well, so that a namesake starts afresh.
        self._failures: dict[str, tuple[str, int]] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        name = controller.name
        self._results = {each: metrics.RECONCILES.labels(name, each) for each in metrics.RESULTS}
        self._time = metrics.TIME.labels(name)

    async def run(self) -> None:
        """Work until the queue is closed and the running reconciles have ended."""
        # Whatever changed last is the likeliest to have been left half done.
        self.queue.sweep(reversed(self._entries))
        self._controller.inbox = self
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(self._controller.workers):
                    workers.create_task(self._work())
        finally:
            self._controller.inbox = None
            self.queue.close()
            for timer in (*self._timers.values(), *self._held.values()):
                timer.cancel()

    def changed(self, key: str) -> None:
        self.queue.add(key)

    def demand(self, key: str) -> None:
        """Reconcile an object although it has not changed itself."""
        if key in self._entries:
            self._demanded.add(key)
            self.queue.add(key)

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
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if not entry:
            self._handled.pop(key, None)
            self._failures.pop(key, None)
            return
        self._handled[key], started = (entry.version,), time.monotonic()
        try:
            after = await self._attempt(key, entry)
        except (Exception, asyncio.CancelledError) as error:
            # The queue is closed before workers are cancelled. Any other cancellation is a failure.
            if self.queue.closed and isinstance(error, asyncio.CancelledError):
                raise
            if not self._term.remaining:
                return
            after, result = self._failed(key, entry, error), "error"
        else:
            self._failures.pop(key, None)
            result = "success" if after == inf else "requeue_after" if after else "requeue"
        self._results[result].inc()
        self._time.observe(time.monotonic() - started)
        if after < inf:
            metrics.RETRIES.labels(self._controller.name, self._controller.name).inc()
            self._timers[key] = asyncio.get_running_loop().call_later(after, self.demand, key)

    async def _attempt(self, key: str, entry: Entry) -> float:
        """Return how soon to come back."""
        obj, controller = entry.decode(), self._controller
        metadata = obj["metadata"]
        name, clean_up = controller.finalizer or ("", None)
        held = metadata.get("finalizers") or []
        if "deletionTimestamp" in metadata:
            if not clean_up or name not in held:
                return inf
            after = await self._call(key, clean_up, obj)
            if after == inf:
                await self._let_go(self._entries.get(key) or entry, entry.uid, name)
                # What the clean-up wrote must not run it again before the deletion is seen.
                if (left := self._entries.get(key)) and left.uid == entry.uid:
                    self._handled[key] = (left.version,)
            return after
        if name and name not in held:
            # An object that does not decode could not be cleaned up, and so never be deleted.
            self._shaped(obj)
            # Conditional, so that it neither drops another's finalizer nor trails a deletion.
            patch = {"finalizers": [*held, name], "resourceVersion": metadata["resourceVersion"]}
            obj = await self._kube(obj, obj).patch(obj, {"metadata": patch})
            self._handled[key] += (int(obj["metadata"]["resourceVersion"]),)
        return await self._call(key, controller.reconcile, obj)

    async def _call(self, key: str, function: Reconciler, obj: Object) -> float:
        # Copied, since the reconciler may edit its object.
        subject, before = self._shaped(obj), msgspec.json.encode(obj)
        kube = self._kube(subject, obj)
        if not self._controller.primary._informer.selection.metadata_only:
            metadata = obj["metadata"]
            kube._copies.note_entry(
                Entry(metadata["uid"], int(metadata["resourceVersion"]), before)
            )
            if subject is obj:
                kube._copies.note_whole(obj)
        context = Context(kube, self._term, self._recorder)
        self._term.check()
        try:
            await function(subject, context)
        except (Exception, asyncio.CancelledError):
            # Otherwise the watch events for its own writes would retry the object at once.
            self._handled[key] += self._own_versions(before, kube._requests)
            raise
        return context._requeue_after

    def _own_versions(self, before: bytes, requests: Requests) -> tuple[int, ...]:
        """The versions that a reconcile's writes made, until somebody else's change got in."""
        old: Object = msgspec.json.decode(before)
        versions: tuple[int, ...] = ()
        bare = self._controller.primary._informer.selection.metadata_only
        for write in requests.subject_writes:
            new = msgspec.json.decode(write.answer)
            shown = {key: new[key] for key in IDENTITY} if bare else new
            body = msgspec.to_builtins(write.body)
            if write.method == "PUT":
                # It mentions every field, but is conditional on the version that it was read at.
                ours = body["metadata"].get("resourceVersion") in (
                    None,
                    old["metadata"]["resourceVersion"],
                )
            else:
                applied = write.content_type == APPLY_PATCH
                ours = explains(body, old, shown, self._writer, applied=applied)
                # With metadata alone, only the generation shows that the spec has changed.
                if bare and old["metadata"].get("generation") != new["metadata"].get("generation"):
                    ours = ours and mentions(body, ("spec",))
            if not ours:
                break
            old, bare = new, False
            versions = (*versions, int(new["metadata"]["resourceVersion"]))
        return versions

    def _shaped(self, obj: Object) -> object:
        shape = self._controller.primary._shape
        return msgspec.convert(obj, shape) if shape else obj

    async def _let_go(self, entry: Entry, uid: str, finalizer: str) -> None:
        obj = entry.decode()
        held = obj["metadata"].get("finalizers") or []
        if entry.uid == uid and finalizer in held:
            path = f"/metadata/finalizers/{held.index(finalizer)}"
            patch = [
                {"op": "test", "path": path, "value": finalizer},
                {"op": "remove", "path": path},
            ]
            try:
                await self._kube(obj, obj).patch(obj, patch)
            except ApiError as error:
                if not error.is_missing(self._controller.primary._informer.selection.resource):
                    raise

    def _kube(self, subject: object, obj: Object) -> Kube:
        identity = {"apiVersion": obj["apiVersion"], "kind": obj["kind"]}
        metadata = obj["metadata"]
        identity["metadata"] = {
            k: metadata[k] for k in ("namespace", "name", "uid") if k in metadata
        }
        requests = Requests(
            self._connection,
            self._term.check,
            self._writer,
            lambda: self._controller.needs,
            metadata["uid"],
        )
        return Kube(requests, subject, identity, metadata["resourceVersion"])

    def _release(self, key: str) -> None:
        del self._held[key]
        self.queue.add(key)

    def _failed(self, key: str, entry: Entry, error: BaseException) -> float:
        uid, failures = self._failures.get(key, ("", 0))
        failures = failures + 1 if uid == entry.uid else 1
        self._failures[key] = entry.uid, failures
        if asked := _retry_after(error):
            self._held[key] = asyncio.get_running_loop().call_later(asked, self._release, key)
        name, wait = self._controller.name, max(backoff(failures), asked)
        metrics.ERRORS.labels(name).inc()
        # A lost race is routine. Anything but our own errors is a bug, and needs its traceback.
        routine = isinstance(error, ApiError) and error.is_conflict() and failures == 1
        expected = isinstance(error, TenureError | msgspec.ValidationError)
        log.log(
            logging.DEBUG if routine else logging.ERROR,
            f"{name}: reconciling {key} failed; next try in {wait:.1f}s: "
            + (str(error) if expected else type(error).__name__),
            exc_info=None if expected else error,
        )
        return wait
