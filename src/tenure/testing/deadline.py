"""A time limit on a trial's waits, which leaves out the time spent at a breakpoint."""

import asyncio
import sys
import time
import traceback
from collections.abc import Callable

FIRST_TICK, LONGEST_TICK = 0.001, 0.02


class Deadline:
    """One wait. It fails with the last reason that it was given."""

    def __init__(self, timeout: float, failure: str) -> None:
        self._timeout, self._failure = timeout, failure
        self._waited, self._last = 0.0, time.monotonic()

    async def wait(self, why: str) -> None:
        __tracebackhide__ = True
        # A breakpoint in async code stops this loop too.
        self._waited += min(time.monotonic() - self._last, 1.0)
        self._last = time.monotonic()
        if self._waited > self._timeout:
            if not _a_thread_is_in_the_debugger():
                raise AssertionError(f"{self._failure} in {self._timeout:g}s: {why}")
            self._waited = 0
        await asyncio.sleep(min(FIRST_TICK + self._waited / 20, LONGEST_TICK))

    async def until(self, waiting: Callable[[], str]) -> None:
        __tracebackhide__ = True
        while why := waiting():
            await self.wait(why)


def _a_thread_is_in_the_debugger() -> bool:
    stacks = map(traceback.walk_stack, sys._current_frames().values())  # noqa: SLF001
    return any(frame.f_globals.get("__name__") == "bdb" for stack in stacks for frame, _ in stack)
