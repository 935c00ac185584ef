"""The keys that a controller has to work on."""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tenure.backoff import Backoff
from tenure.inprocess.threads import Threads
from tenure.runtime.metrics import ControllerMetrics

FIRST_BACKOFF, LONGEST_BACKOFF = 0.1, 300.0
# A new leader sweeps every object once, and changed objects go ahead of that sweep. So that busy
# objects cannot starve the sweep, one key in this many comes from the sweep regardless.
SWEEP_TURN = 5


def backoff(failures: int) -> float:
    """Return how long an object waits after so many failed reconciles in a row."""
    return Backoff(FIRST_BACKOFF, LONGEST_BACKOFF, jitter=0.25).after(failures)


@dataclass
class Job:
    """The work on one key, from when a worker takes the key until the last thread has ended."""

    since: float
    # None once the worker has moved on, and only threads are left.
    worker: asyncio.Task[Any] | None
    threads: Threads = field(default_factory=Threads)
    # Whether the log has already named this job as overdue.
    reported: bool = False


class Queue:
    """The keys that wait for one controller's workers, during one term.

    A key is never handed out twice at once. If it is added while a worker has it, it is handed out
    again afterwards. A key also stays out while a thread that its worker started is still running,
    as happens after a timeout.
    """

    def __init__(self, metrics: ControllerMetrics) -> None:
        # Both map a waiting key to the time at which the key was queued.
        self._changed: OrderedDict[str, float] = OrderedDict()
        self._sweep: OrderedDict[str, float] = OrderedDict()
        self.jobs: dict[str, Job] = {}
        self._again: set[str] = set()
        self._idle: deque[asyncio.Future[None]] = deque()
        self._taken = 0
        self._paused = False
        self.closed = False
        self._metrics = metrics
        metrics.depth.set_function(self.__len__)
        metrics.active.set_function(self.jobs.__len__)
        metrics.unfinished.set_function(lambda: sum(self._ages()))
        metrics.longest.set_function(lambda: max(self._ages(), default=0))

    def __len__(self) -> int:
        return len(self._changed) + len(self._sweep)

    def add(self, key: str) -> None:
        if key in self.jobs:
            self._again.add(key)
        elif key not in self._changed and not self.closed:
            self._changed[key] = self._sweep.pop(key, time.monotonic())
            self._metrics.adds.inc()
            self._wake()

    def sweep(self, keys: Iterable[str]) -> None:
        """Fill a new queue with keys that give way to changes."""
        self._sweep = OrderedDict.fromkeys(keys, time.monotonic())
        self._metrics.adds.inc(len(self._sweep))

    async def take(self) -> str | None:
        """Wait for a key, to be given back with `done`. None once the queue is closed."""
        while not self.closed:
            if not self._paused and (waiting := self._changed or self._sweep):
                self._taken += 1
                if self._sweep and self._taken % SWEEP_TURN == 0:
                    waiting = self._sweep
                key, since = waiting.popitem(last=False)
                self.jobs[key] = job = Job(time.monotonic(), asyncio.current_task())
                job.threads.enter()
                self._metrics.wait.observe(job.since - since)
                return key
            self._idle.append(woken := asyncio.get_running_loop().create_future())
            await woken
        return None

    def done(self, key: str) -> None:
        job = self.jobs[key]
        job.threads.leave()
        job.worker = None
        if job.threads:
            asyncio.wrap_future(job.threads.ended()).add_done_callback(lambda _: self._free(key))
        else:
            self._free(key)

    def _free(self, key: str) -> None:
        self._metrics.work.observe(time.monotonic() - self.jobs.pop(key).since)
        if key in self._again:
            self._again.remove(key)
            self.add(key)

    def set_paused(self, paused: bool) -> None:
        """A paused queue collects keys, and hands out none."""
        resumed, self._paused = self._paused and not paused, paused
        while resumed and self._idle:
            self._wake()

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
        return [time.monotonic() - job.since for job in self.jobs.values()]
