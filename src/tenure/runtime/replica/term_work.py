"""Everything that a manager runs during one term."""

import asyncio
from collections.abc import Callable
from functools import partial

from tenure.concurrency import Tasks, first_of
from tenure.inprocess.guard import TermGuard
from tenure.inprocess.term import AsyncTerm
from tenure.inprocess.threads import Threads
from tenure.runtime.cache.store import Reads, reader
from tenure.runtime.context.context import Context
from tenure.runtime.controller.controller import Controller
from tenure.runtime.controller.workers import Workers
from tenure.runtime.replica.hooks import LeaderTask, keep_running, name_of
from tenure.runtime.schedules.running import Schedule
from tenure.runtime.spec.declarations import Declarations


class TermWork:
    """One term's `while_leading` tasks and workers, and the threads that they start.

    The tasks start before the workers and are cancelled after them, so a task can own state that
    the reconcilers use. What runs once in the whole fleet belongs to bucket 0.
    """

    def __init__(
        self,
        guard: TermGuard,
        declarations: Declarations,
        new_workers: Callable[[Controller, AsyncTerm], Workers],
        new_context: Callable[[str, AsyncTerm, Reads], Context],
        bucket: int,
    ) -> None:
        self._term_state, self._threads = guard.term_state, guard.threads
        self._declarations = declarations
        self._tasks = [] if bucket else declarations.leader_tasks
        self._schedules = [] if bucket else declarations.schedules
        self._holder: Callable[[], None] | None = None
        self._new_workers = new_workers
        self._new_context = new_context
        self._draining, self._over = asyncio.Event(), asyncio.Event()
        self._term = AsyncTerm(
            guard.term_state, guard.won.result(), guard.settings.holder, self._over
        )
        self._workers: list[Workers] = []
        # What `cancel` interrupts: the controllers, and once they have ended, the leader tasks.
        self._cancellable: list[asyncio.Task[None]] = []
        self._reconciles_ended = False

    async def run(self) -> None:
        """Return once the work has been drained or cancelled, and all of it has stopped."""
        self._threads.enter()
        try:
            async with Tasks() as tasks:
                # asyncio starts tasks in the order of their creation.
                for task in self._tasks:
                    tasks.spawn(self._run_leader_task(task))
                try:
                    await self._run_controllers()
                finally:
                    self._reconciles_ended, self._cancellable = True, list(tasks.spawned)
        finally:
            # From here on, `term.check()` tells the remaining threads to stop.
            self._term_state.end("its work has been stopped")
            self._over.set()
        await asyncio.wrap_future(self._threads.ended())

    def hold(self, holder: Callable[[], None] | None) -> None:
        """Start no reconcile, and call `holder` whenever one ends. With None, go on."""
        self._holder = holder
        for workers in self._workers:
            workers.queue.hold(holder)

    def longest_reconcile(self) -> float | None:
        return max((age for each in self._workers for age in each.queue.ages()), default=None)

    def drain(self) -> None:
        """Start no more reconciles, and let the running ones finish."""
        self._draining.set()
        for workers in self._workers:
            workers.queue.close()

    def cancel(self) -> None:
        self.drain()
        for task in self._cancellable:
            task.cancel()
        self._over.set()

    async def _run_leader_task(self, task: LeaderTask) -> None:
        def stopping() -> bool:
            return self._reconciles_ended or self._over.is_set() or not self._term.remaining

        reader.set(reads := Reads())
        await keep_running(
            task, self._new_context(name_of(task), self._term, reads), stopping, self._over
        )

    async def _run_controllers(self) -> None:
        (threads := Threads()).enter()
        async with asyncio.TaskGroup() as group:
            controllers = self._declarations.controllers
            self._cancellable = [group.create_task(self._work(each)) for each in controllers]
            for schedule in self._schedules:
                self._cancellable.append(group.create_task(self._keep(schedule)))
            try:
                await self._draining.wait()
            finally:
                self.drain()
        # A thread that a reconcile has abandoned may use the rest of the grace period.
        await first_of(asyncio.wrap_future(threads.ended()), self._over.wait())

    async def _keep(self, schedule: Schedule) -> None:
        """Unlike a leader task, a slot that has started is given the grace period to finish."""
        reader.set(reads := Reads())
        new_context = partial(self._new_context, schedule.name, self._term, reads)

        async def keep(_: Context) -> None:
            await schedule.keep(new_context, self._draining)

        def stopping() -> bool:
            return self._draining.is_set() or not self._term.remaining

        await keep_running(keep, new_context(), stopping, self._draining)

    async def _work(self, controller: Controller) -> None:
        reader.set(controller.reads)
        shared = self._declarations.shared_caches
        await first_of(controller.caught_up(shared), self._draining.wait())
        if not self._draining.is_set():
            self._workers.append(workers := self._new_workers(controller, self._term))
            workers.queue.hold(self._holder)
            await workers.run()
