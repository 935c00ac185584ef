"""The keys that a controller has to work on."""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from tenure.backoff import Backoff
from tenure.inprocess.threads import Threads
from tenure.runtime.controller.metrics import ControllerMetrics

FIRST_BACKOFF, LONGEST_BACKOFF = 0.1, 300.0
# A new leader sweeps every object once, and changed objects go ahead of that sweep. So that busy
# objects cannot starve the sweep, one key in this many comes from the sweep regardless.
SWEEP_TURN = 5

# Waiting workers, oldest first. Each is told whether it has been given a place in the pool.
Waiters = deque[asyncio.Future[bool]]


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


class Pool:
    """The places for one controller's reconciles, which the queues of all its buckets share."""

    def __init__(self, metrics: ControllerMetrics, workers: int) -> None:
        self.metrics, self._free = metrics, workers
        self.queues: list[Queue] = []
        # The workers that have a key to take, and no place.
        self.waiting: Waiters = deque()
        metrics.depth.set_function(lambda: sum(map(len, self.queues)))
        metrics.active.set_function(lambda: len(self._ages()))
        metrics.unfinished.set_function(lambda: sum(self._ages()))
        metrics.longest.set_function(lambda: max(self._ages(), default=0))

    def take(self) -> bool:
        free, self._free = self._free, max(self._free - 1, 0)
        return free > 0

    def give_back(self) -> None:
        self._free += not _wake(self.waiting, placed=True)

    def _ages(self) -> list[float]:
        return [age for queue in list(self.queues) for age in queue.ages()]


class Queue:
    """The keys that wait for one controller's workers, during one term.

    A key is never handed out twice at once. If it is added while a worker has it, it is handed out
    again afterwards. A key also stays out while a thread that its worker started is still running,
    as happens after a timeout.
    """

    def __init__(self, pool: Pool) -> None:
        # Both map a waiting key to the time at which the key was queued.
        self._changed: OrderedDict[str, float] = OrderedDict()
        self._sweep: OrderedDict[str, float] = OrderedDict()
        self.jobs: dict[str, Job] = {}
        self._again: set[str] = set()
        self._idle: Waiters = deque()
        self._taken = 0
        self._paused = False
        # While this is set, no key is handed out, and it is called whenever a job ends.
        self._holder: Callable[[], None] | None = None
        self.closed = False
        self._pool, self._metrics = pool, pool.metrics
        pool.queues = [*(each for each in pool.queues if each.jobs or not each.closed), self]

    def __len__(self) -> int:
        return len(self._changed) + len(self._sweep)

    def add(self, key: str) -> None:
        if key in self.jobs:
            self._again.add(key)
        elif key not in self._changed and not self.closed:
            self._changed[key] = self._sweep.pop(key, time.monotonic())
            self._metrics.adds.inc()
            _wake(self._idle)

    def sweep(self, keys: Iterable[str]) -> None:
        """Fill a new queue with keys that give way to changes."""
        self._sweep = OrderedDict.fromkeys(keys, time.monotonic())
        self._metrics.adds.inc(len(self._sweep))

    async def take(self) -> str | None:
        """Wait for a key, to be given back with `done`. None once the queue is closed."""
        pool, placed = self._pool, False
        try:
            while not self.closed:
                waiting = None if self._paused or self._holder else self._changed or self._sweep
                if waiting and (placed or pool.take()):
                    placed = False
                    return self._start(waiting)
                if placed:
                    pool.give_back()
                woken = asyncio.get_running_loop().create_future()
                (pool.waiting if waiting else self._idle).append(woken)
                try:
                    await woken
                finally:
                    placed = woken.done() and not woken.cancelled() and woken.result()
            return None
        finally:
            if placed:
                pool.give_back()

    def _start(self, waiting: OrderedDict[str, float]) -> str:
        self._taken += 1
        if self._sweep and self._taken % SWEEP_TURN == 0:
            waiting = self._sweep
        key, since = waiting.popitem(last=False)
        self.jobs[key] = job = Job(time.monotonic(), asyncio.current_task())
        job.threads.enter()
        self._metrics.wait.observe(job.since - since)
        return key

    def done(self, key: str) -> None:
        job = self.jobs[key]
        job.threads.leave()
        job.worker = None
        # Not at once, or every bucket's workers could each block the same turn of the event loop.
        asyncio.get_running_loop().call_soon(self._pool.give_back)
        if job.threads:
            asyncio.wrap_future(job.threads.ended()).add_done_callback(lambda _: self._free(key))
        else:
            self._free(key)

    def _free(self, key: str) -> None:
        self._metrics.work.observe(time.monotonic() - self.jobs.pop(key).since)
        if key in self._again:
            self._again.remove(key)
            self.add(key)
        if self._holder:
            self._holder()

    def set_paused(self, paused: bool) -> None:
        """A paused queue collects keys, and hands out none."""
        resumed, self._paused = self._paused and not paused, paused
        if resumed:
            _wake(self._idle, everyone=True)

    def hold(self, holder: Callable[[], None] | None) -> None:
        """Pause for a handover, or with None, go on."""
        self._holder = holder
        _wake(self._idle, everyone=True)

    def close(self) -> None:
        self.closed = True
        self._changed.clear()
        self._sweep.clear()
        _wake(self._idle, everyone=True)
        _wake(self._pool.waiting, everyone=True)

    def ages(self) -> list[float]:
        return [time.monotonic() - job.since for job in list(self.jobs.values())]


def _wake(workers: Waiters, *, everyone: bool = False, placed: bool = False) -> bool:
    """Return whether one worker was woken, and the rest left waiting."""
    while workers:
        if not (woken := workers.popleft()).done():
            woken.set_result(placed)
            if not everyone:
                return True
    return False
