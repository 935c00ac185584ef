"""Running a program's lifespans and `while_leading` tasks, and logging its failures."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from math import inf

import msgspec

from tenure.backoff import Backoff
from tenure.concurrency import first_of
from tenure.election import clock
from tenure.errors import LeadershipLost, TenureError
from tenure.log import log
from tenure.runtime.context.context import Context

Lifespan = Callable[[Context], AsyncIterator[None]]
LeaderTask = Callable[[Context], Awaitable[None]]

RESTARTS = Backoff(0.1, 60.0, jitter=0.25)
_RETURNED = object()


def name_of(hook: object) -> str:
    # A `functools.partial` has no name, but the function that it wraps does.
    return getattr(getattr(hook, "func", hook), "__name__", type(hook).__name__)


@dataclass(frozen=True)
class Failure:
    """An error from a user's code. `reconcile` has the controller and the key, if it is retried."""

    what: str
    error: BaseException
    reconcile: tuple[str, str] | None


# A trial hears of each failure here, and returns True for one that need not be logged.
failure_listener: ContextVar[Callable[[Failure], bool] | None] = ContextVar(
    "tenure_failure_listener", default=None
)


def log_failure(
    what: str,
    error: BaseException,
    level: int = logging.ERROR,
    reconcile: tuple[str, str] | None = None,
) -> None:
    """Log an error from a user's code. An error that does not explain itself gets a traceback."""
    if (listener := failure_listener.get()) and listener(Failure(what, error, reconcile)):
        return
    if isinstance(error, TenureError | msgspec.ValidationError):
        log.log(level, f"{what}: {error}")
    else:
        log.log(level, f"{what}: {type(error).__name__}", exc_info=error)


async def within(timeout: float, call: Awaitable[object]) -> None:
    """Wait for a user's function, and cancel it after `timeout` seconds."""
    if timeout == inf:
        await call
        return
    try:
        async with asyncio.timeout(timeout) as limit:
            await call
    except TimeoutError:
        if not limit.expired():
            raise
        raise TenureError(f"it timed out after {timeout:g}s") from None


@asynccontextmanager
async def enter_lifespan(lifespan: Lifespan, context: Context) -> AsyncIterator[None]:
    """Run a lifespan up to its yield, and run the rest when the block ends.

    A manager usually ends by cancellation. That is not thrown into the generator, so the code
    after the yield needs no `finally`.
    """
    name, steps = name_of(lifespan), lifespan(context)
    async with aclosing(steps):  # type: ignore[type-var]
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
    task: LeaderTask, context: Context, stopping: Callable[[], bool], stop: asyncio.Event
) -> None:
    """Run a `while_leading` task until it returns, and restart it after each failure.

    `stopping` tells whether the term's work is being stopped, which rules out a restart. The
    wait for a restart ends early if `stop` is set.
    """
    name, failures = context.kube._requests.writer.controller, 0
    while True:
        started = clock.now()
        try:
            return await task(context)
        except (Exception, asyncio.CancelledError) as error:
            # A cancellation that the manager did not ask for is a failure like any other.
            if stopping() and _only_stopped(error):
                return None
            # A task that ran well for a while starts again from the shortest wait.
            failures = 1 if clock.now() - started > RESTARTS.longest else failures + 1
            wait = RESTARTS.after(failures)
            outlook = "" if stopping() else f"; restarting it in {wait:.1f}s"
            log_failure(f"the task {name} failed{outlook}", error)
        if not stopping():
            await first_of(asyncio.sleep(wait), stop.wait())
        if stopping():
            return None


def _only_stopped(error: BaseException) -> bool:
    if isinstance(error, ExceptionGroup):
        return not error.split(LeadershipLost)[1]
    return isinstance(error, asyncio.CancelledError | LeadershipLost)
