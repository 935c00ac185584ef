"""The two elections of a sharded manager: the gate that its replicas share, and each bucket.

Two layouts put one object in different buckets, so bucket Leases alone would let two replicas work
on it. The gate is the unsharded lock, which every release respects, held in the name of a layout.

1. A replica takes a free gate as any standby would, or joins one that its own layout holds.
2. Each member renews the gate itself. Another member's renewal extends nothing, since nobody
   knows when it was sent.
3. A bucket's term ends no later than this member's hold on the gate.
4. A bucket is won only by a write that was sent during that hold, so tokens rise across layouts.
5. No member releases the gate or shortens its lease, since others may be at work.
6. The gate and the buckets share one token offset, which the gate stores before any term uses it.
7. The gate has the roster of peers, to which each member adds itself. Each bucket has deputies.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from math import inf

from tenure.election.core.actions import Accept, Action
from tenure.election.core.layout import layout_name
from tenure.election.core.lock_view import LockView, SentWrite
from tenure.election.core.machine import Elector, Phase
from tenure.election.core.peering import Seat
from tenure.election.core.record import Handover, Peer, Record, Snapshot, State, timestamp
from tenure.election.core.timings import Timings

# A bucket that was asked for in vain is left alone for this many times an offer's length.
ASKING_PAUSE = 3


class Gate(Elector):
    """One member's hold on the gate. It lasts while any of its buckets campaigns or leads."""

    def __init__(
        self, shards: int, member: str, timings: Timings, *, wait_after_create: bool
    ) -> None:
        super().__init__(layout_name(shards), timings, wait_after_create=wait_after_create)
        self._writer, self._view = member, self.views[0]
        # Counts the starts and ends of this member's holds.
        self.hold = 0
        # This member's last confirmed write. Unlike `LockView.own`, it outlives others' renewals.
        self._own: SentWrite | None = None
        # The last request for a bucket: that bucket's view, what it showed, and when to give up.
        self.asked: tuple[LockView, Snapshot | None, float] = self._view, None, -inf
        self.buckets = [Bucket(self, member, wait_after_create) for _ in range(shards)]

    @property
    def outward(self) -> object:
        """What the buckets' decisions depend on. They must be advanced when it changes."""
        return self.hold, self.deadline, self.stored_offset

    @property
    def stored_offset(self) -> int:
        return self._own.term.token_offset if self._own else 0

    def replied(self, now: float, part: int, snapshot: Snapshot, asked_at: float) -> None:
        super().replied(now, part, snapshot, asked_at)
        if self._own and not self._unbroken(now, self._own.record):
            holder = self._view.snapshot.record.holder
            self.abandon(f"the lock was deleted, set back or taken; it names {holder!r}")
            self._own = None
        if (own := self._view.own) and self._shared() and own.term.serial > self._spent:
            self._own = own

    def advance(self, now: float, wall: float) -> list[Action]:
        buckets = self.buckets
        # A replica that cannot read its buckets must not keep out replicas that could work.
        self._eligible = all(b.views[0].seen for b in buckets) and any(b.wanted for b in buckets)
        needed = self._eligible or any(each.phase is Phase.LEADING for each in buckets)
        if self.phase is Phase.LEADING and not needed:
            self._let_go()
        held, todo = self.phase is Phase.LEADING, super().advance(now, wall)
        if self.phase is Phase.LOST:
            # Nothing is released, so there is no need to wait until the work has stopped.
            self._let_go()
            return todo + self.advance(now, wall)
        self.hold += self.phase is Phase.LEADING and not held
        return todo

    def _let_go(self) -> None:
        self.work_stopped()
        self.hold, self._own = self.hold + 1, None

    def _shared(self) -> bool:
        mark = self._view.snapshot.mark
        return bool(mark and self._view.names_us and mark.state == State.SHARED)

    def _unbroken(self, now: float, ours: Record) -> bool:
        """Whether nobody but this layout can have held the gate since it had the record `ours`."""
        record = self._view.snapshot.record
        same = (record.acquire_time, record.transitions) == (ours.acquire_time, ours.transitions)
        return same and self._shared() and now >= self._view.barrier

    def confirmed_write(self, view: LockView) -> SentWrite | None:
        return self._own

    def loss(self, now: float) -> str:
        return self._abandoned or super().loss(now)

    def may_begin(self, now: float) -> bool:
        return self.confirmed_until() > now + self.timings.shortest_retry

    def token_offset(self) -> int:
        return max(each.views[0].token_offset for each in (self, *self.buckets))

    def join_the_crew(self, seat: Seat) -> None:
        """Nobody takes the gate early, so it needs no deputies."""

    def roster(self, base: Snapshot, state: State) -> tuple[Peer, ...]:
        return self.seat.roster(base, prune=True) if self.seat else base.roster

    def releasable(self, now: float, view: LockView) -> bool:
        return False

    def claim(self, now: float, wall: float, part: int, patience: float) -> Iterator[Action]:
        stamp, old, mark = timestamp(wall), self._view.snapshot.record, self._view.snapshot.mark
        record = Record(self.holder, self.timings.lease, stamp, stamp, self._next_count(self._view))
        if mark and self._shared():
            record = Record(self.holder, self._lease(now), old.acquire_time, stamp, old.transitions)
            # Older releases know no `writer`, and must see every renewal as a change.
            self._serial = max(self._serial, mark.serial)
        yield from self._write(now, part, record, State.SHARED, patience)

    def _lease(self, now: float) -> float:
        """Members may have different timings, and a standby must wait out the longest."""
        stored = self._view.snapshot.record.duration if now < self._view.expires_at else 0
        return max(self.timings.lease, stored)


class Bucket(Elector):
    """One member's election for one bucket. It asks for the bucket if that evens the shares."""

    def __init__(self, gate: Gate, holder: str, wait_after_create: bool) -> None:
        super().__init__(holder, gate.timings, wait_after_create=wait_after_create)
        self._gate, self._hold = gate, gate.hold
        self._willing = True
        # Who has the bucket or is about to. Empty if it is free, and None if nobody may take it.
        self.owner: str | None = None
        self._ask_again_at = -inf

    @property
    def wanted(self) -> bool:
        return self._willing and not self._stopping

    @property
    def outward(self) -> object:
        """What the decisions of the gate and the other buckets depend on."""
        view = self.views[0]
        requested = bool(view.snapshot.handover)
        holders = self.owner, self.leader
        return self.phase, self.wanted, holders, requested, view.seen, view.token_offset

    def set_eligible(self, eligible: bool) -> None:
        self._willing = eligible

    def advance(self, now: float, wall: float) -> list[Action]:
        self._follow_the_gate()
        self._eligible, self.owner = self.wanted and self._admitted(now), self._owner(now)
        todo = super().advance(now, wall)
        if self.phase is Phase.LEADING:
            self._ask_again_at = -inf
        elif (request := self.views[0].request(now)) and request.accepted_by == self.holder:
            self._ask_again_at = now + ASKING_PAUSE * self.timings.offer
        return todo

    def _follow_the_gate(self) -> None:
        if self._hold != self._gate.hold:
            self.abandon("this replica no longer holds the lock that the buckets are under")
            self._hold, self._spent = self._gate.hold, self._serial

    def _admitted(self, now: float) -> bool:
        gate = self._gate
        lasting = gate.phase is Phase.LEADING and gate.deadline > now + self.timings.shortest_retry
        return lasting and gate.stored_offset >= self.token_offset()

    def _owner(self, now: float) -> str | None:
        view = self.views[0]
        if (request := view.request(now)) and request.accepted_by:
            return request.accepted_by
        if view.free_at <= now:
            return self.holder if view.names_us else ""
        mark = view.snapshot.holder_mark
        return mark.holder if mark and mark.state != State.RESERVED else None

    def loss(self, now: float) -> str:
        return self._abandoned or super().loss(now)

    def confirmed_until(self) -> float:
        return min(super().confirmed_until(), self._gate.deadline)

    def token_offset(self) -> int:
        return self._gate.token_offset()

    def roster(self, base: Snapshot, state: State) -> tuple[Peer, ...]:
        return ()

    def seek_handover(self, now: float) -> Iterator[Action]:
        yield from super().seek_handover(now)
        buckets, snapshot = self._gate.buckets, self.views[0].snapshot
        if not self._due(now, self._ask_again_at) or not self._askable(now):
            return
        # One at a time, and only once every free bucket has been taken.
        view, base, until = self._gate.asked
        if view.snapshot is base and now < until and view is not self.views[0]:
            return
        if any(b.owner in ("", self.holder) and b.phase is not Phase.LEADING for b in buckets):
            return
        askable = (index for index, each in enumerate(buckets) if each._askable(now))
        index = bucket_to_ask_for(self.holder, [each.owner for each in buckets], askable)
        if index and buckets[index] is self and self._may_write(now, 0, self.timings.retry):
            me, nonce = self.holder, f"{self.holder}@{snapshot.version}"
            request = Handover(nonce, snapshot.record.holder, self.timings.offer, me, me)
            self._gate.asked = self.views[0], snapshot, now + self.timings.retry
            yield Accept(0, snapshot, request, snapshot.roster)

    def _askable(self, now: float) -> bool:
        snapshot = self.views[0].snapshot
        held = snapshot.holder_mark and snapshot.holder_mark.state == State.HELD
        ready = self.wanted and self._admitted(now) and now >= self._ask_again_at
        return bool(ready and held and not snapshot.handover)


def bucket_to_ask_for(me: str, owners: Sequence[str | None], askable: Iterable[int]) -> int | None:
    """Choose a bucket of the fullest replica, if that has at least two more than `me`.

    Replicas that ask at once choose the same bucket, so one wins and the others count again.
    Bucket 0 is never chosen, because the tasks that run once in the fleet would move with it.
    """
    shares = Counter(filter(None, owners))
    choices = [(shares[owners[index] or ""], index) for index in askable if index]
    share, index = max(choices, default=(0, 0))
    return index if share >= shares[me] + 2 else None
