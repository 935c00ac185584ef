"""Shapes of concurrency that asyncio lacks."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

# Each request at once costs a connection, and more of them only queue at the server.
AT_ONCE = 32
# After this long, a request waits on something of its own, such as a webhook that does not answer.
PATIENCE = 2.0


class Tasks:
    """Spawns the tasks of a `background_tasks` block."""

    def __init__(self, group: asyncio.TaskGroup) -> None:
        self._group = group
        self.spawned: set[asyncio.Task[None]] = set()

    def spawn(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self.spawned.add(task := self._group.create_task(job))
        task.add_done_callback(self.spawned.discard)
        return task


@asynccontextmanager
async def background_tasks() -> AsyncIterator[Tasks]:
    """A task group whose tasks are cancelled, and waited for, when its block ends."""
    async with asyncio.TaskGroup() as group:
        yield (tasks := Tasks(group))
        for task in tasks.spawned:
            task.cancel()


async def first_of(*waits: Awaitable[object]) -> None:
    """Return when any has ended, and cancel the others. If it failed, raise its error."""
    futures = [asyncio.ensure_future(wait) for wait in waits]
    try:
        await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
    finally:
        errors = [each.exception() for each in futures if not (each.cancel() or each.cancelled())]
    for error in filter(None, errors):
        raise error


class Slots:
    """A limit on requests in flight that hanging requests cannot use up."""

    def __init__(self) -> None:
        self._free = asyncio.Semaphore(AT_ONCE)

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        await self._free.acquire()

        def give_back() -> None:
            if not timer.cancelled():
                timer.cancel()
                self._free.release()

        timer = asyncio.get_running_loop().call_later(PATIENCE, give_back)
        try:
            yield
        finally:
            give_back()
