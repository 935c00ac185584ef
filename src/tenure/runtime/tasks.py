"""Two shapes of concurrency that asyncio lacks."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Coroutine
from contextlib import asynccontextmanager
from typing import Any


class Tasks:
    def __init__(self, group: asyncio.TaskGroup) -> None:
        self._group = group
        self.spawned: list[asyncio.Task[None]] = []

    def spawn(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self.spawned.append(self._group.create_task(job))
        return self.spawned[-1]


@asynccontextmanager
async def background_tasks() -> AsyncIterator[Tasks]:
    """A task group whose tasks are cancelled, and waited for, when its block ends."""
    async with asyncio.TaskGroup() as group:
        yield (tasks := Tasks(group))
        for task in tasks.spawned:
            task.cancel()


async def first_of(*waits: Awaitable[object]) -> None:
    """Return when any has ended, and cancel the others. Results and errors are left unread."""
    futures = [asyncio.ensure_future(wait) for wait in waits]
    try:
        await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for future in futures:
            if not future.cancel() and not future.cancelled():
                future.exception()
