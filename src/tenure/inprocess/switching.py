"""Getting the election's thread its turn at the GIL while other threads compute.

Python has no thread priorities. A thread gives up the GIL at every system call, and then waits one
switch interval for each thread that computes. A renewal makes dozens of such calls, so a few busy
threads stretch it to seconds. The interval is therefore shortened for as long as that happens.
"""

import asyncio
import sys

PERIOD, CALM_PERIOD = 0.25, 1.0
# A timer that is later than the first has waited behind several threads. One that is within the
# second has hardly waited at all.
STARVED, PROMPT = 0.01, 0.002
# Below this, switching threads takes longer than they run.
SHORTEST = 0.00005


def next_share(share: float, lateness: float, usual: float) -> float:
    """The share of the `usual` switch interval to use next. It falls fast and recovers slowly."""
    if lateness > STARVED:
        return min(max(share / 5, SHORTEST / usual), 1)
    return min(share * 1.25, 1) if lateness < PROMPT else share


class Switching:
    """Adapts the process's switch interval to how late the running event loop is, until closed."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._usual, self._share = sys.getswitchinterval(), 1.0
        self._timer = self._loop.call_later(PERIOD, self._adapt)

    def close(self) -> None:
        self._timer.cancel()
        self._use(1)

    def _adapt(self) -> None:
        if self._share == 1:
            self._usual = sys.getswitchinterval()
        self._use(next_share(self._share, self._loop.time() - self._timer.when(), self._usual))
        self._timer = self._loop.call_later(PERIOD if self._share < 1 else CALM_PERIOD, self._adapt)

    def _use(self, share: float) -> None:
        if share != self._share:
            self._share = share
            sys.setswitchinterval(share * self._usual)
