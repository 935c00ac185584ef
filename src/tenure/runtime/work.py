"""Everything that a manager runs during one term."""

import asyncio
from collections.abc import Callable
from typing import Any

from tenure.concurrency import first_of
from tenure.inprocess.guard import TermGuard
from tenure.inprocess.term import AsyncTerm
from tenure.runtime.cache import Cache, reader
from tenure.runtime.controller import Controller
from tenure.runtime.workers import Workers


class TermWork:
    """The workers of every controller, and the threads that their reconciles start."""

    def __init__(
        self,
        guard: TermGuard,
        controllers: list[Controller],
        shared: list[Cache[Any]],
        new_workers: Callable[[Controller, AsyncTerm], Workers],
    ) -> None:
        self._term_state, self._threads = guard.term_state, guard.threads
        self._controllers = controllers
        self._shared = shared
        self._new_workers = new_workers
        self._draining, self._over = asyncio.Event(), asyncio.Event()
        self._term = AsyncTerm(
            guard.term_state, guard.won.result(), guard.settings.holder, self._over
        )
        self._workers: list[Workers] = []
        self._tasks: list[asyncio.Task[None]] = []

    async def run(self) -> None:
        """Return once the work has been drained or cancelled, and all of it has stopped."""
        self._threads.enter()
        try:
            async with asyncio.TaskGroup() as group:
                self._tasks = [group.create_task(self._work(each)) for each in self._controllers]
                try:
                    await self._draining.wait()
                finally:
                    self.drain()
            # Abandoned threads share the grace. After it, `term.check()` tells them to stop.
            await first_of(asyncio.wrap_future(self._threads.ended()), self._over.wait())
        finally:
            self._term_state.end("its work has been stopped")
            self._over.set()
        await asyncio.wrap_future(self._threads.ended())

    def drain(self) -> None:
        self._draining.set()
        for workers in self._workers:
            workers.queue.close()

    def cancel(self) -> None:
        self.drain()
        for task in self._tasks:
            task.cancel()
        self._over.set()

    async def _work(self, controller: Controller) -> None:
        reader.set(controller.reads)
        await first_of(controller.caught_up(self._shared), self._draining.wait())
        if not self._draining.is_set():
            self._workers.append(workers := self._new_workers(controller, self._term))
            await workers.run()
