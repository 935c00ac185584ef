"""Running a program's lifespans and `while_leading` tasks."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any

from tenure.backoff import Backoff
from tenure.concurrency import first_of
from tenure.election import clock
from tenure.errors import LeadershipLost, TenureError
from tenure.runtime.cache.store import reader
from tenure.runtime.client.access import Failure
from tenure.runtime.client.call import Call
from tenure.runtime.context.context import Context
from tenure.runtime.spec.declarations import Function
from tenure.runtime.spec.errors import TemporaryError

RESTARTS = Backoff(0.1, 60.0, jitter=0.25)
_RETURNED = object()


@asynccontextmanager
async def enter_lifespan(lifespan: Callable[..., Any], call: Call) -> AsyncIterator[None]:
    """Run a lifespan up to its yield, and run the rest when the block ends.

    A manager usually ends by cancellation. That is not thrown into the generator, so the code
    after the yield needs no `finally`.
    """
    name, steps = call.name, lifespan(Context(call))
    async with aclosing(steps):
        if await anext(steps, _RETURNED) is _RETURNED:
            raise TenureError(
                f"the lifespan {name} returned without yielding; yield once, or raise "
                "TenureError to refuse to start"
            )
        try:
            yield
        finally:
            if await anext(steps, _RETURNED) is not _RETURNED:
                raise TenureError(f"the lifespan {name} yielded twice; yield exactly once")


async def keep_running(
    task: Function, call: Call, stopping: Callable[[], bool], stop: asyncio.Event
) -> None:
    """Run a `while_leading` task until it returns, and restart it after each failure.

    `stopping` tells whether the term's work is being stopped, which rules out a restart. The
    wait for a restart ends early if `stop` is set.
    """
    reader.set(call.reads)
    name, failures = call.name, 0
    while True:
        started = clock.now()
        try:
            await task(call)
            return
        except (Exception, asyncio.CancelledError) as error:
            # A cancellation that the manager did not ask for is a failure like any other.
            if stopping() and _only_stopped(error):
                return
            # A task that ran well for a while starts again from the shortest wait.
            failures = 1 if clock.now() - started > RESTARTS.longest else failures + 1
            delay = error.delay if isinstance(error, TemporaryError) else None
            wait, call.attempt = RESTARTS.after(failures) if delay is None else delay, failures + 1
            outlook = "" if stopping() else f"; restarting it in {wait:.1f}s"
            call.failed(Failure(f"the task {name} failed{outlook}", error))
        if not stopping():
            await first_of(asyncio.sleep(wait), stop.wait())
        if stopping():
            return


def _only_stopped(error: BaseException) -> bool:
    if isinstance(error, ExceptionGroup):
        return not error.split(LeadershipLost)[1]
    return isinstance(error, asyncio.CancelledError | LeadershipLost)
