"""Everything that a manager runs during one term."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf

from tenure.concurrency import Tasks, first_of
from tenure.election import clock
from tenure.inprocess.guard import TermGuard
from tenure.inprocess.term import AsyncTerm
from tenure.inprocess.threads import Threads
from tenure.runtime.cache.barrier import Barrier
from tenure.runtime.cache.store import Store
from tenure.runtime.client.access import Access
from tenure.runtime.client.call import Call
from tenure.runtime.controller.controller import Controller
from tenure.runtime.replica.hooks import keep_running
from tenure.runtime.schedules.running import Schedule
from tenure.runtime.spec.declarations import Function, name_of

# How often the wait for a cache checks whether that cache has failed.
RECHECK = 0.25


@dataclass(frozen=True)
class Duties:
    """What a replica does in each of its terms."""

    access: Access
    controllers: list[Controller]
    # The caches that any reconciler may read.
    shared: list[Store]
    # What runs once in the whole fleet, and so belongs to bucket 0.
    tasks: tuple[Function, ...]
    schedules: list[Schedule]
    # Without an election, no term comes before this replica's own.
    election: bool


class TermWork:
    """One term's `while_leading` tasks and reconciles, and their threads and processes.

    The tasks start before the reconciles and are cancelled after them, so a task can own state that
    the reconcilers use. `wake` is called whenever a reconcile ends during a hold.
    """

    def __init__(
        self, guard: TermGuard, duties: Duties, bucket: int, wake: Callable[[], None]
    ) -> None:
        self._duties, self._bucket, self._wake = duties, bucket, wake
        self._draining, self._over = asyncio.Event(), asyncio.Event()
        self._term = AsyncTerm(
            guard.term_state, guard.won.result(), guard.settings.holder, self._over
        )
        self._guard, began = guard, clock.now() if duties.election else -inf
        self._barrier = Barrier(duties.access.informers, guard.notes.inherited, began)
        duties.access.barriers[self._term] = self._barrier
        self._workers = [controller.workers for controller in duties.controllers]
        # What `cancel` interrupts: the controllers, and once they have ended, the leader tasks.
        self._cancellable: list[asyncio.Task[None]] = []
        self._reconciles_ended = self._held = False
        self._reconciling = Threads()
        self._allowance = guard.settings.timings.stop_allowance

    async def run(self) -> None:
        """Return once the work has been drained or cancelled, and all of it has stopped."""
        self._guard.threads.enter()
        try:
            async with Tasks() as tasks:
                tasks.spawn(self._barrier.run())
                # Anybody may read a shared cache, so all wait for those that have not failed.
                await first_of(self._caught_up(self._duties.shared), self._draining.wait())
                # asyncio starts tasks in the order of their creation.
                for task in () if self._bucket or self._draining.is_set() else self._duties.tasks:
                    tasks.spawn(self._keep(task, name_of(task), self._over))
                try:
                    await self._run_controllers()
                finally:
                    self._reconciles_ended, self._cancellable = True, list(tasks.spawned)
                    # The tasks are about to be cancelled, and may wait for their processes.
                    self._guard.threads.stop(self._allowance)
        finally:
            # From here on, `term.check()` tells the remaining threads to stop.
            self._term.state.end("its work has been stopped")
            self._over.set()
            self._guard.threads.stop(self._allowance)
        await asyncio.wrap_future(self._guard.threads.ended())
        if not self._guard.lost:
            self._guard.notes.leaving = await self._barrier.note()

    def hold(self, held: bool) -> None:
        """Start no reconcile for now, or go on."""
        self._held = held
        for workers in self._workers:
            workers.hold(self._bucket, held)

    def longest_reconcile(self) -> float | None:
        return max((age for each in self._workers for age in each.ages(self._bucket)), default=None)

    def drain(self) -> None:
        """Start no more reconciles, and let the running ones finish."""
        self._draining.set()
        for workers in self._workers:
            workers.close(self._bucket)

    def cancel(self) -> None:
        self.drain()
        for task in self._cancellable:
            task.cancel()
        self._over.set()
        (self._guard.threads if self._reconciles_ended else self._reconciling).stop(self._allowance)

    async def _run_controllers(self) -> None:
        self._reconciling.enter()
        async with asyncio.TaskGroup() as group:
            jobs = [self._work(each) for each in self._duties.controllers]
            for schedule in () if self._bucket else self._duties.schedules:
                # Unlike a leader task, a slot that has started gets the grace period to finish.
                keep = partial(schedule.keep, draining=self._draining)
                jobs.append(self._keep(keep, schedule.spec.name, self._draining))
            self._cancellable = list(map(group.create_task, jobs))
            try:
                await self._draining.wait()
            finally:
                self.drain()
        # A thread that a reconcile has abandoned may use the rest of the grace period.
        await first_of(asyncio.wrap_future(self._reconciling.ended()), self._over.wait())

    async def _keep(self, task: Function, name: str, stop: asyncio.Event) -> None:
        def stopping() -> bool:
            return self._reconciles_ended or stop.is_set() or not self._term.remaining

        await keep_running(task, Call(self._duties.access, name, self._term), stopping, stop)

    async def _caught_up(self, stores: list[Store], controller: Controller | None = None) -> None:
        """Wait until those of `stores` that have not failed are current, and a controller's own.

        A stale cache could show an object that the last leader has already cleaned up, and a
        reconcile would set that object up again.
        """
        if controller:
            await controller.connected.wait()
        while True:
            needed = {s for s in stores if not s.failure}.union(
                controller.reads.stores if controller else ()
            )
            behind = [event for store in needed for event in self._barrier.awaited(store)]
            if not behind and (not controller or controller.able):
                return
            await first_of(asyncio.sleep(RECHECK), *(event.wait() for event in behind[:1]))

    async def _work(self, controller: Controller) -> None:
        await first_of(self._caught_up(self._duties.shared, controller), self._draining.wait())
        if not self._draining.is_set():
            await controller.workers.work(
                self._bucket, self._term, self._draining, self._ended, self._held
            )

    def _ended(self) -> None:
        if self._held:
            self._wake()
