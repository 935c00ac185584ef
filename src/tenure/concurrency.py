"""Shapes of concurrency that asyncio lacks."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

# Each concurrent request costs a connection, and beyond this many they only queue at the server.
AT_ONCE = 32
# A request that takes this long is waiting on something other than load, such as a webhook that
# does not answer. Its slot is given to the next request.
PATIENCE = 2.0
# How many turns of its event loop a new TLS connection and one request take, with room to spare.
TURNS = 32


class FairTimer:
    """A time limit for a peer, which does not hold our own slowness against that peer.

    It rings after `seconds`, but counts them in `TURNS` steps. However long other code blocks the
    event loop, each turn uses up only one step.
    """

    def __init__(self, seconds: float, ring: Callable[[], object]) -> None:
        self._loop, self._step, self._ring = asyncio.get_running_loop(), seconds / TURNS, ring
        self._wait(TURNS, self._loop.time())

    def cancel(self) -> None:
        self._timer.cancel()

    def _wait(self, steps: int, planned: float) -> None:
        if steps:
            # Timers are always a little late, and that must not add up.
            at = max(planned + self._step, self._loop.time() + self._step / 2)
            self._timer = self._loop.call_at(at, self._wait, steps - 1, at)
        else:
            self._ring()


@asynccontextmanager
async def fair_timeout(seconds: float | None) -> AsyncIterator[None]:
    """Like `asyncio.timeout`, but timed by a `FairTimer`."""
    async with asyncio.timeout(None) as limit:
        timer = None if seconds is None else FairTimer(seconds, lambda: limit.reschedule(0))
        try:
            yield
        finally:
            if timer:
                timer.cancel()


class Tasks:
    """A task group whose tasks are cancelled, and waited for, when its `async with` ends."""

    def __init__(self) -> None:
        self._group = asyncio.TaskGroup()
        self.spawned: set[asyncio.Task[None]] = set()

    def spawn(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self.spawned.add(task := self._group.create_task(job))
        task.add_done_callback(self.spawned.discard)
        return task

    async def __aenter__(self) -> "Tasks":
        await self._group.__aenter__()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *error: Any) -> None:
        # After an error, the group cancels its tasks itself.
        for task in () if kind else self.spawned:
            task.cancel()
        await self._group.__aexit__(kind, *error)


async def first_of(*waits: Awaitable[object]) -> None:
    """Wait until one awaitable ends, cancel the others, and raise its error if it failed."""
    futures = [asyncio.ensure_future(wait) for wait in waits]
    try:
        await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
    finally:
        errors = [each.exception() for each in futures if not (each.cancel() or each.cancelled())]
    for error in filter(None, errors):
        raise error


async def run_to_end(
    future: asyncio.Future[None], on_cancel: Callable[[], None] = lambda: None
) -> None:
    """Wait for `future` even if this task is cancelled, and only then pass the cancellation on.

    `on_cancel` is called for each request to cancel. An error of `future` is raised in any case.
    """
    task, cancellation = asyncio.current_task(), None
    assert task
    while not future.done():
        before = task.cancelling()
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as error:
            cancellation = error
            # Requests that arrive in one turn of the event loop raise only one error.
            for _ in range(max(task.cancelling() - before, 1)):
                on_cancel()
    future.result()
    if cancellation:
        raise cancellation


class Slots:
    """A limit on requests in flight that hanging requests cannot use up."""

    def __init__(self) -> None:
        self._free = asyncio.Semaphore(AT_ONCE)
        # When each taken slot is given back regardless, the soonest first. One timer serves all.
        self._limits: dict[object, float] = {}
        self._timer: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        await self._free.acquire()
        loop, slot = asyncio.get_running_loop(), object()
        self._limits[slot] = limit = loop.time() + PATIENCE
        self._timer = self._timer or loop.call_at(limit, self._expire, limit)
        try:
            yield
        finally:
            self._give_back(slot)

    def _give_back(self, slot: object) -> None:
        if self._limits.pop(slot, None) is not None:
            self._free.release()

    def _expire(self, now: float) -> None:
        self._timer = None
        for slot, limit in list(self._limits.items()):
            if limit > now:
                self._timer = asyncio.get_running_loop().call_at(limit, self._expire, limit)
                return
            self._give_back(slot)
