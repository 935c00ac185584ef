"""Carrying out what a controller's scheduler decides: one task for each reconcile."""

import asyncio
import contextvars
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from math import inf

from tenure.errors import TenureError
from tenure.inprocess.term import AsyncTerm
from tenure.inprocess.threads import Threads
from tenure.kube.errors import ApiError
from tenure.kube.resources import Object
from tenure.log import log
from tenure.runtime.cache.store import Reads, Store, reader
from tenure.runtime.client.access import Access, Failure
from tenure.runtime.client.call import Call
from tenure.runtime.client.writes import Step
from tenure.runtime.controller.attempt import Attempt
from tenure.runtime.controller.departures import Departures, Whereabouts
from tenure.runtime.controller.finalizers import KOPF
from tenure.runtime.controller.hot_loops import GAP, HotLoops
from tenure.runtime.controller.metrics import ControllerMetrics
from tenure.runtime.controller.notices import Notices, trouble_of
from tenure.runtime.controller.scheduler import KeyState, Lane, Outcome, Scheduler
from tenure.runtime.spec.declarations import ControllerSpec

# After a turn of the event loop that took this long, no reconcile starts for a share of that time.
SLOW_TURN, BREATH = 0.02, 0.03


@dataclass
class Shift:
    """The reconciles of one bucket's term. They inherit `context`, which counts their threads."""

    term: AsyncTerm
    tasks: asyncio.TaskGroup
    context: contextvars.Context
    # Called whenever one of them has ended.
    on_end: Callable[[], None]


@dataclass
class Job:
    """The work on one key, from when it is taken until its last thread has ended."""

    bucket: int
    since: float
    # None once the worker has moved on, and only threads are left.
    task: asyncio.Task[BaseException | None] | None = None
    threads: Threads = field(default_factory=Threads)
    # Whether the log has already named this job as overdue.
    reported: bool = False


class Workers:
    """One controller's reconciles on one replica, over all the buckets that the replica holds."""

    def __init__(
        self, spec: ControllerSpec, store: Store, access: Access, reads: Reads, shards: int
    ) -> None:
        self.scheduler = Scheduler(spec.workers, shards, spec.resync)
        self.jobs: dict[str, Job] = {}
        self.shifts: dict[int, Shift] = {}
        self.metrics = ControllerMetrics(spec.name, spec.workers, self.ages, self.scheduler)
        self._spec, self._store, self._access, self._reads = spec, store, access, reads
        self._departures = Departures(
            spec, store, access.informers, self.scheduler.covers, self._departed
        )
        self._notices = Notices(access.recorder, spec.name)
        self._warned_of_kopf = False
        self._children = [each for each in reads.stores if each.spec in spec.owns]
        self._hot_loops = HotLoops()
        self._loop = asyncio.get_running_loop()
        self._soon = False
        self._timer: asyncio.TimerHandle | None = None

    async def work(
        self,
        bucket: int,
        term: AsyncTerm,
        draining: asyncio.Event,
        on_end: Callable[[], None],
        held: bool,
    ) -> None:
        """Reconcile a bucket's objects until `draining`, and return once those have ended."""
        reader.set(self._reads)
        self._departures.drop_uncovered()
        entries = self._store.entries
        async with asyncio.TaskGroup() as tasks:
            self.shifts[bucket] = Shift(term, tasks, contextvars.copy_context(), on_end)
            # The last leader may have left half done what changed last, so that goes first.
            keys = sorted(entries, key=lambda key: entries[key].version, reverse=True)
            self._departures.follow()
            keys += self._departures.strays.keys() - entries
            self.scheduler.open(bucket, keys, self._loop.time())
            self.hold(bucket, held)
            try:
                await draining.wait()
            finally:
                self.close(bucket)
        self._departures.drop_uncovered()

    def close(self, bucket: int) -> None:
        self.scheduler.close(bucket, self._loop.time())
        self.shifts.pop(bucket, None)

    def hold(self, bucket: int, held: bool) -> None:
        self.scheduler.hold(bucket, held, self._loop.time())
        self.wake()

    def ages(self, bucket: int | None = None) -> list[float]:
        jobs = [job for job in list(self.jobs.values()) if bucket in (None, job.bucket)]
        return [self._loop.time() - job.since for job in jobs]

    def observe(self, key: str, old: Object | None, new: Object | None, *, itself: bool) -> None:
        """Take in a change of the object `itself`, or of one that concerns it."""
        now = self._loop.time()
        self._departures.follow()
        if self._hot_loops.ended_by(key, old, new):
            self.scheduler.resume(key, now)
        if itself and old and (not new or old["metadata"]["uid"] != new["metadata"]["uid"]):
            self._departures.left(key, old)
            self._forget(key, old)
        if self._departures.find(key)[0]:
            self.scheduler.observe(key, Step.between(old, new), now, itself=itself)
            self.wake()

    def _departed(self, key: str, old: Object | None, new: Object | None) -> None:
        """Take in a change of an object that the cache does not have."""
        if old and not new:
            self._forget(key, old)
        if self._departures.find(key)[0]:
            self.scheduler.observe(key, Step.between(old, new), self._loop.time(), itself=True)
            self.wake()

    def _forget(self, key: str, old: Object) -> None:
        self._notices.forget(old["metadata"]["uid"])
        self.scheduler.forget(key, self._loop.time())
        # Even a deletion that the reconciler itself made is a reason for this clean-up.
        if self._departures.has_vanished(key):
            self.force(key)

    def force(self, key: str, lane: Lane = Lane.CHANGED) -> None:
        """Reconcile an object although nothing has changed."""
        self._hot_loops.ended_by(key, None, None)
        self.scheduler.resume(key, self._loop.time())
        self.scheduler.force(key, self._loop.time(), lane)
        self.wake()

    def wake(self) -> None:
        if not self._soon:
            self._soon = True
            self._loop.call_soon(self._breathe, self._loop.time())

    def _breathe(self, woken_at: float) -> None:
        """A probe or a handover takes many turns, which must not each wait for a reconcile."""
        if (turn := self._loop.time() - woken_at) > SLOW_TURN and self.jobs:
            self._loop.call_later(BREATH * turn, self._dispatch)
        else:
            self._dispatch()

    def _dispatch(self) -> None:
        """Start one reconcile in each turn of the loop, so that blocking ones starve nothing."""
        self._soon, now = False, self._loop.time()
        if taken := self.scheduler.take(now):
            self._start(*taken, now)
            self.wake()
        elif (at := self.scheduler.wake_at) < (self._timer.when() if self._timer else inf):
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(at, self._ring)

    def _ring(self) -> None:
        self._timer = None
        self.wake()

    def _start(self, key: str, bucket: int, since: float, now: float) -> None:
        shift, (entry, where) = self.shifts[bucket], self._departures.find(key)
        if not entry or not shift.term.remaining or self._reads.defers(key):
            self.scheduler.finished(key, Outcome(failed=True, permanent=True), now)
            self.scheduler.released(key, now)
            return
        self.jobs[key] = job = Job(bucket, now)
        self.metrics.wait.observe(now - since)
        self._hot_loops.started(key, now)
        call = Call(self._access, self._spec.name, shift.term, self._reads, children=self._children)
        call.attempt = self.scheduler.failures(key) + 1
        attempt = Attempt(self._spec, self._store, call, entry, where)

        async def run() -> BaseException | None:
            job.threads.enter()
            try:
                await attempt.run()
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                # A bucket is closed before its work is cancelled. Any other cancellation fails.
                if isinstance(error, asyncio.CancelledError) and bucket not in self.shifts:
                    raise
                return error
            return None

        job.task = shift.tasks.create_task(run(), context=shift.context.copy())
        job.task.add_done_callback(partial(self._ended, key, shift, call, attempt))

    def _ended(
        self,
        key: str,
        shift: Shift,
        call: Call,
        attempt: Attempt,
        task: asyncio.Task[BaseException | None],
    ) -> None:
        job, now = self.jobs[key], self._loop.time()
        job.task = None
        if task.cancelled() or task.exception() or task.result():
            # The next try must not run beside the processes of this one.
            job.threads.stop()
        if task.cancelled() or task.exception() or not shift.term.remaining:
            self.scheduler.finished(key, Outcome(), now)
        else:
            error = task.result()
            conflict = isinstance(error, ApiError) and error.is_conflict()
            outcome = attempt.outcome(error, 0 if conflict else self._pause(call, error, now))
            gone = attempt.where is Whereabouts.VANISHED
            if last := gone and (attempt.is_hopeless(error) if error else outcome.after == inf):
                outcome = Outcome(failed=bool(error), permanent=True)
            state = self.scheduler.finished(key, outcome, now)
            if last and self._departures.settled(key, call.identity["metadata"]["uid"]):
                self.force(key)
            if conflict:
                self._hot_loops.conflicted(key, now + state.wait)
            self.metrics.count(outcome, now - job.since)
            if error:
                self._report(
                    call, error, state, last=last, routine=conflict and state.failures == 1
                )
            if not gone:
                self._tell_owner(call, attempt, error, state)

        def release(_: object = None) -> None:
            self.metrics.work.observe(self._loop.time() - self.jobs.pop(key).since)
            self.scheduler.released(key, self._loop.time())
            self.wake()
            shift.on_end()

        if job.threads:
            asyncio.wrap_future(job.threads.ended()).add_done_callback(release)
            self.wake()
        else:
            release()

    def _pause(self, call: Call, error: BaseException | None, now: float) -> float:
        # An object that asks to come back at once is not looping by mistake.
        meant = error or min(call.requeue_after, self._spec.resync) < GAP
        pause, cause = self._hot_loops.finished(call.key, [] if meant else call.writes, now)
        if cause:
            what = f"{call.name}: {call.key} reconciles in a hot loop, and is slowed down"
            advice = "Write only what has changed, or give the controller a filter"
            call.failed(Failure(what, TenureError(f"{cause}. {advice}")), logging.WARNING)
        return pause

    def _tell_owner(
        self, call: Call, attempt: Attempt, error: BaseException | None, state: KeyState
    ) -> None:
        trouble = attempt.trouble or (error and trouble_of(error, state.failures, attempt.work))
        if trouble:
            self._notices.warn(call.identity, *trouble)
        elif not error:
            self._notices.succeeded(call.identity)
        if attempt.left_to_kopf and not self._warned_of_kopf:
            self._warned_of_kopf = True
            log.warning(
                f"{call.name}: the deletion of {call.key} waits for kopf, which also adds its "
                f"finalizer for timers and daemons. If this operator replaces kopf, give it "
                f'finalizer=("{KOPF}", clean_up), even if there is nothing to clean up'
            )

    def _report(
        self, call: Call, error: BaseException, state: KeyState, *, last: bool, routine: bool
    ) -> None:
        """Losing one race with another writer is `routine`, and the retry usually succeeds."""
        outlook = f"in {state.wait:.1f}s" if state.failures else "when it changes"
        what = f"{call.name}: reconciling {call.key} failed; next try {outlook}"
        if last:
            what = f"{call.name}: {call.key} has vanished, and its clean-up has failed for good"
        failure = Failure(what, error, (call.name, call.key))
        call.failed(failure, logging.DEBUG if routine else logging.ERROR)
