"""The keys that a controller has to work on."""

import asyncio
import random
import time
from collections import OrderedDict, deque
from collections.abc import Iterable

from tenure.runtime import metrics

FIRST_BACKOFF, LONGEST_BACKOFF = 0.1, 300.0
# One key in so many comes from the sweep, which busy objects would otherwise starve.
SWEEP_TURN = 5


def backoff(failures: int) -> float:
    """The wait after so many failures in a row. Jitter keeps objects that fail together apart."""
    return min(FIRST_BACKOFF * 2.0 ** min(failures - 1, 30), LONGEST_BACKOFF) * random.uniform(
        0.75, 1
    )


class Queue:
    """Never hands out a key twice at once. A key added while it is out is handed out again."""

    def __init__(self, name: str) -> None:
        # Each maps a key to when it got there. Changes go ahead of a new leader's sweep.
        self._changed: OrderedDict[str, float] = OrderedDict()
        self._sweep: OrderedDict[str, float] = OrderedDict()
        self._out: dict[str, float] = {}
        self._again: set[str] = set()
        self._idle: deque[asyncio.Future[None]] = deque()
        self._taken = 0
        self.closed = False
        self._adds, self._wait, self._work = (
            metrics.ADDS.labels(name, name),
            metrics.WAIT.labels(name, name),
            metrics.WORK.labels(name, name),
        )
        metrics.DEPTH.labels(name, name).set_function(self.__len__)
        metrics.ACTIVE.labels(name).set_function(self._out.__len__)
        metrics.UNFINISHED.labels(name, name).set_function(lambda: sum(self._ages()))
        metrics.LONGEST.labels(name, name).set_function(lambda: max(self._ages(), default=0))

    def __len__(self) -> int:
        return len(self._changed) + len(self._sweep)

    def add(self, key: str) -> None:
        if key in self._out:
            self._again.add(key)
        elif key not in self._changed and not self.closed:
            self._changed[key] = self._sweep.pop(key, time.monotonic())
            self._adds.inc()
            self._wake()

    def sweep(self, keys: Iterable[str]) -> None:
        """Fill a new queue with keys that give way to changes."""
        self._sweep = OrderedDict.fromkeys(keys, time.monotonic())
        self._adds.inc(len(self._sweep))

    async def take(self) -> str | None:
        """Wait for a key, to be given back with `done`. None once the queue is closed."""
        while not self.closed:
            if waiting := self._changed or self._sweep:
                self._taken += 1
                if self._sweep and self._taken % SWEEP_TURN == 0:
                    waiting = self._sweep
                key, since = waiting.popitem(last=False)
                self._out[key] = now = time.monotonic()
                self._wait.observe(now - since)
                return key
            self._idle.append(woken := asyncio.get_running_loop().create_future())
            await woken
        return None

    def done(self, key: str) -> None:
        self._work.observe(time.monotonic() - self._out.pop(key))
        if key in self._again:
            self._again.remove(key)
            self.add(key)

    def close(self) -> None:
        self.closed = True
        self._changed.clear()
        self._sweep.clear()
        while self._idle:
            self._wake()

    def _wake(self) -> None:
        if self._idle and not (woken := self._idle.popleft()).done():
            woken.set_result(None)

    def _ages(self) -> list[float]:
        return [time.monotonic() - since for since in self._out.values()]
