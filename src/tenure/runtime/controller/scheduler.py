"""When each of a controller's keys runs. No I/O and no clock: a driver reports, and asks.

A key is handed out by `take`, and is not handed out again before `finished` and then `released`.
Due keys wait in three lanes, so that routine work never holds up a change. Within a lane the
namespaces take turns, so that one tenant's flood holds up nobody else.
"""

import heapq
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from math import inf

from tenure.backoff import Backoff
from tenure.election.core.layout import bucket_of
from tenure.runtime.client.writes import Step

BACKOFF = Backoff(0.1, 300.0, jitter=0.25)
# A resync comes up to this share early, so that objects do not stay in step.
RESYNC_JITTER = 0.1
# A reconcile that meets more changes than this is repeated, whoever made them.
MOST_HEARD = 1000


class Lane(IntEnum):
    """Why a key is due, from the most urgent reason to the least."""

    CHANGED = 0
    # A requeue or a retry.
    REPEATED = 1
    # A resync, or a new term's sweep.
    ROUTINE = 2


# Which lane has the first pick, turn by turn. The lower lanes' turns keep them from starving.
TURNS = (Lane.CHANGED, Lane.CHANGED, Lane.CHANGED, Lane.REPEATED, Lane.ROUTINE)


@dataclass(frozen=True)
class Outcome:
    """How a reconcile ended."""

    # The seconds until it wants to run again.
    after: float = inf
    failed: bool = False
    # A failure that only a change can end.
    permanent: bool = False
    # The seconds that the API server has asked for, and that a hot loop must rest.
    retry_after: float = 0.0
    pause: float = 0.0
    # The changes that it made and that are no reason to run it again.
    own: frozenset[Step] = frozenset()
    # What a failure has named in place of the backoff.
    delay: float | None = None


@dataclass(slots=True)
class KeyState:
    """What the scheduler knows of one object. An object with nothing ahead of it has no state."""

    bucket: int
    # A change brings this forward, and nothing puts it back.
    due: float = inf
    lane: Lane = Lane.ROUTINE
    # A Retry-After, which no change ends, and a hot loop's pause, which `resume` ends.
    not_before: float = -inf
    paused_until: float = -inf
    failures: int = 0
    # The length of the requeue or the backoff that it waits out.
    wait: float = inf
    own: frozenset[Step] = frozenset()
    # The other objects that its failing reconciles keep changing. Their controllers answer each
    # such change with one of their own, which must not end the backoff either.
    touched: frozenset[str] = frozenset()
    # While it runs, the changes that have arrived, each with whether it is of the object itself.
    heard: list[tuple[Step, bool]] | None = None
    # From `take` until `released`.
    out: bool = False

    @property
    def starts_at(self) -> float:
        return max(self.due, self.not_before, self.paused_until)

    def is_news(self, step: Step, itself: bool) -> bool:
        return step not in self.own and (itself or step.uid not in self.touched)


class Scheduler:
    """The keys of one controller, in whichever of its buckets are open."""

    def __init__(self, workers: int, shards: int = 1, resync: float = inf) -> None:
        # While this is set, keys become due and none is handed out.
        self.paused = False
        self._free, self._shards, self._resync = workers, shards, resync
        self._states: dict[str, KeyState] = {}
        # The open buckets, each with whether it is held.
        self._open: dict[int, bool] = {}
        # In each lane, by namespace, the keys that wait and since when.
        self._lanes = [OrderedDict[str, OrderedDict[str, float]]() for _ in Lane]
        # A heap. An entry is void unless its key still starts at that time.
        self._timers: list[tuple[float, str]] = []
        self._turn = 0
        # How many keys wait in the lanes, and how many ever have.
        self.depth = self.adds = 0

    def open(self, bucket: int, keys: Iterable[str], now: float) -> None:
        """Begin a bucket's term, with a sweep of those of `keys` that are in it."""
        self._open[bucket] = False
        for key in keys:
            if bucket_of(key, self._shards) == bucket:
                self._states[key] = state = KeyState(bucket, due=now)
                self._place(key, state, now)

    def hold(self, bucket: int, held: bool, now: float) -> None:
        """Hand out none of a bucket's keys for now, or go on doing so."""
        if self._open.get(bucket, held) != held:
            self._open[bucket] = held
            self._place_all(bucket, now)

    def close(self, bucket: int, now: float) -> None:
        if self._open.pop(bucket, None) is not None:
            self._place_all(bucket, now)

    def covers(self, key: str) -> bool:
        return bool(self._open) and bucket_of(key, self._shards) in self._open

    def observe(self, key: str, step: Step, now: float, *, itself: bool) -> None:
        """Take in a change of the object `itself`, or of one that concerns it."""
        state = self._states.get(key)
        if state and state.heard is not None and len(state.heard) < MOST_HEARD:
            state.heard.append((step, itself))
        elif not state or state.heard is not None or state.is_news(step, itself):
            self.force(key, now)

    def force(self, key: str, now: float, lane: Lane = Lane.CHANGED) -> None:
        """Make a key due, although it may not have changed."""
        if self.covers(key):
            state = self._states.get(key) or KeyState(bucket_of(key, self._shards))
            self._states[key] = state
            self._bring_forward(key, state, now, lane, now)

    def resume(self, key: str, now: float) -> None:
        """End the pause of a hot loop."""
        if (state := self._states.get(key)) and state.paused_until > now:
            state.paused_until = -inf
            self._place(key, state, now)

    def forget(self, key: str, now: float) -> None:
        """The object is gone. Another of its name starts afresh."""
        if state := self._states.get(key):
            self._unqueue(key, state)
            self._states[key] = state = KeyState(state.bucket, heard=state.heard, out=state.out)
            self._place(key, state, now)

    def take(self, now: float) -> tuple[str, int, float] | None:
        """Return the key to run now, if any, with its bucket and since when it has waited."""
        while self._timers and self._timers[0][0] <= now:
            at, key = heapq.heappop(self._timers)
            if (state := self._states.get(key)) and state.starts_at == at:
                self._place(key, state, now)
        if self.paused or not (self._free and self.depth):
            return None
        lane = self._lanes[TURNS[self._turn % len(TURNS)]] or next(filter(None, self._lanes))
        namespace, keys = next(iter(lane.items()))
        lane.move_to_end(namespace)
        key, since = next(iter(keys.items()))
        self._unqueue(key, state := self._states[key])
        self._turn, self._free = self._turn + 1, self._free - 1
        state.due, state.lane, state.wait, state.heard, state.out = inf, Lane.ROUTINE, inf, [], True
        return key, state.bucket, since

    def failures(self, key: str) -> int:
        return self._states[key].failures

    @property
    def wake_at(self) -> float:
        return self._timers[0][0] if self._timers else inf

    def finished(self, key: str, outcome: Outcome, now: float) -> KeyState:
        """Take back the worker, and decide when the key runs next."""
        state, self._free = self._states[key], self._free + 1
        retried = outcome.failed and not outcome.permanent
        state.failures = state.failures + 1 if retried else 0
        touched = frozenset(step.uid for step in outcome.own) if retried else frozenset()
        state.own, state.touched = outcome.own, touched and touched | state.touched
        state.not_before = now + min(outcome.retry_after, BACKOFF.longest)
        state.paused_until = now + outcome.pause
        state.wait, lane = outcome.after, Lane.REPEATED
        if retried:
            wait = BACKOFF.after(state.failures)
            if outcome.delay is not None:
                wait = max(outcome.delay, BACKOFF.first)
            state.wait = max(wait, state.not_before - now)
        elif not outcome.failed and self._resync < outcome.after:
            state.wait = Backoff(self._resync, inf, RESYNC_JITTER).after(1)
            lane = Lane.ROUTINE
        heard, state.heard = state.heard or [], None
        if any(state.is_news(*each) for each in heard):
            self._bring_forward(key, state, now, Lane.CHANGED, now)
        elif state.due == inf:
            state.due, state.lane = now + state.wait, lane
        return state

    def released(self, key: str, now: float) -> None:
        """The last thread that the reconcile started has ended, so the key may run again."""
        (state := self._states[key]).out = False
        self._place(key, state, now)

    def pending(self) -> Iterator[tuple[str, KeyState]]:
        """The keys that are to run, now or later, and are not running."""
        return ((key, state) for key, state in self._states.items() if not state.out)

    def _bring_forward(self, key: str, state: KeyState, due: float, lane: Lane, now: float) -> None:
        if state.due > due or lane < state.lane:
            self._unqueue(key, state)
            state.lane = lane if state.due > due else min(lane, state.lane)
            state.due = min(state.due, due)
            self._place(key, state, now)

    def _place_all(self, bucket: int, now: float) -> None:
        for key, state in list(self._states.items()):
            if state.bucket == bucket:
                self._unqueue(key, state)
                self._place(key, state, now)

    def _place(self, key: str, state: KeyState, now: float) -> None:
        """Put a key in its lane, set its timer, or drop it."""
        if state.out or self._open.get(state.bucket):
            return
        if state.due == inf or state.bucket not in self._open:
            del self._states[key]
        elif (at := state.starts_at) > now:
            heapq.heappush(self._timers, (at, key))
            if len(self._timers) > 2 * len(self._states) + 64:
                starts = ((each.starts_at, name) for name, each in self.pending())
                self._timers = sorted(pair for pair in starts if pair[0] < inf)
        else:
            keys = self._lanes[state.lane].setdefault(key.rpartition("/")[0], OrderedDict())
            if key not in keys:
                keys[key], self.depth, self.adds = now, self.depth + 1, self.adds + 1

    def _unqueue(self, key: str, state: KeyState) -> None:
        lane, namespace = self._lanes[state.lane], key.rpartition("/")[0]
        if (keys := lane.get(namespace)) and keys.pop(key, None) is not None:
            self.depth -= 1
            if not keys:
                del lane[namespace]
