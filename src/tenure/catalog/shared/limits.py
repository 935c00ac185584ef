"""Keeping one broker, or one object, from taking the others' time."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from tenure import Object
from tenure.backoff import Backoff

CALLS_AT_ONCE, WAITING = 8, 8
LONGEST_WAIT = 60.0
CHECK_SPACING = 0.1
DAY = 24 * 3600.0


def limit_key(obj: Object, placement: Object) -> str:
    """Return the key in `BrokerLimits`. A namespace has one, however many brokers it adds."""
    local = placement.get("namespacedBroker")
    return str(obj["metadata"]["namespace"]) if local else f"/{placement['brokerName']}"


class BrokerLimits:
    """Limits the calls in flight, and the calls that wait, for each broker.

    A key stands for one broker, or for all the brokers of a namespace. A reconcile that finds its
    key full is requeued, so a slow broker cannot hold every worker.
    """

    def __init__(self) -> None:
        self._slots: dict[str, asyncio.Semaphore] = {}
        self._inside: Counter[str] = Counter()

    def is_full(self, key: str) -> bool:
        return self._inside[key] >= CALLS_AT_ONCE + WAITING

    @asynccontextmanager
    async def enter(self, key: str) -> AsyncIterator[None]:
        self._inside[key] += 1
        try:
            async with self._slots.setdefault(key, asyncio.Semaphore(CALLS_AT_ONCE)):
                yield
        finally:
            self._inside[key] -= 1
            if not self._inside[key]:
                del self._inside[key], self._slots[key]


@dataclass
class _Attempts:
    """How often one generation of an object has tried each topic, and when it may call again."""

    generation: int
    not_before: float = 0
    counts: Counter[str] = field(default_factory=Counter)


class CallBackoff:
    """Spaces an object's broker calls, however many events arrive. A new spec starts afresh."""

    def __init__(self, first: float) -> None:
        self._backoff = Backoff(first, LONGEST_WAIT, jitter=0.2)
        self._by_uid: dict[str, _Attempts] = {}

    def remaining(self, obj: Object) -> float:
        past = self._by_uid.get(obj["metadata"]["uid"])
        current = past and past.generation == obj["metadata"]["generation"]
        return max(past.not_before - time.monotonic(), 0) if past and current else 0

    def next_wait(self, obj: Object, topic: str) -> float:
        counts = self._attempts_of(obj).counts
        counts[topic] += 1
        return self._backoff.after(counts[topic])

    def hold(self, obj: Object, topic: str, asked: float | None = None) -> float:
        """Allow `obj` no call for its next backoff, or as long as the broker `asked`."""
        wait = self.next_wait(obj, topic)
        if asked is not None:
            wait = max(asked, self._backoff.first if topic == "poll" else wait)
        self._attempts_of(obj).not_before = time.monotonic() + wait
        return wait

    def forget(self, obj: Object) -> None:
        self._by_uid.pop(obj["metadata"]["uid"], None)

    def _attempts_of(self, obj: Object) -> _Attempts:
        uid, generation = obj["metadata"]["uid"], obj["metadata"].get("generation", 0)
        if uid not in self._by_uid or self._by_uid[uid].generation != generation:
            self._by_uid[uid] = _Attempts(generation)
        return self._by_uid[uid]


class CheckSchedule:
    """Says when each instance is next fetched from its broker. A term's first checks are spread."""

    def __init__(self) -> None:
        # By uid, when the check is due, and the generation that its broker had at the last one.
        self._due: dict[str, tuple[float, str]] = {}
        self._last_slot = 0.0

    def remaining(self, uid: str, listed: str) -> float:
        """Return the seconds until a check. A sync of the broker brings it forward."""
        if uid not in self._due or self._due[uid][1] != listed:
            self._last_slot = max(self._last_slot + CHECK_SPACING, time.monotonic())
            self._due[uid] = self._last_slot, listed
        return max(self._due[uid][0] - time.monotonic(), 0)

    def postpone(self, uid: str, listed: str, wait: float) -> None:
        self._due[uid] = time.monotonic() + wait, listed

    def forget(self, uid: str) -> None:
        self._due.pop(uid, None)
