"""What one candidate knows about one lock object: whose it is, and when it may be taken."""

from math import inf

from msgspec import Struct

from tenure.election.record import ABSENT, Handover, Mark, Record, Snapshot, State
from tenure.election.timings import Timings


class Sent(Struct, frozen=True):
    """A write of ours. It counts for nothing until the object is seen to hold exactly it."""

    record: Record
    mark: Mark
    at: float
    # When the standbys' timers can have restarted because of it, at the earliest.
    counts_from: float


class Seat:
    def __init__(self, holder: str, timings: Timings, wait_after_create: bool) -> None:
        # Holders whose records need no waiting out: this candidate, and those proved dead.
        self.harmless = {holder}
        self._timings = timings
        self._wait_after_create = wait_after_create
        self.snapshot = ABSENT
        self.seen = False
        self._existed = self._was_held = self._was_marked = False
        # The write of ours that the object holds now.
        self.own: Sent | None = None
        self._in_doubt: dict[Mark, Sent] = {}
        self.version = 0
        self.changed_at = self._record_changed_at = self._mark_changed_at = -inf
        self._request_expires_at = -inf
        # Until then, a leader may be at work whose record was destroyed.
        self.barrier = -inf
        self.destroyed_lease = timings.lease
        # Whether a newcomer would take it, though a leader may be at work.
        self.needs_reserving = False

    def observe(self, now: float, new: Snapshot, asked_at: float = -inf) -> bool:
        """Take in a reply to a request sent at `asked_at`, or a watch event. True if it is news.

        Replies and events overtake each other, so versions order them. A request sent after the
        last news outranks its version: that is how absence and an etcd restore are noticed.
        """
        old = self.snapshot
        if self.seen and (new.uid, new.version) == (old.uid, old.version):
            return False
        if self.seen and new.version <= self.version and asked_at < self.changed_at:
            return False

        history_lost = self._history_lost(old, new)
        if old.uid and (new.uid != old.uid or history_lost):
            self.destroyed_lease = max(self._timings.lease, self._lease_of(old))
        if history_lost:
            self.barrier = max(self.barrier, now + self.destroyed_lease)
        if (new.uid, new.fingerprint) != (old.uid, old.fingerprint):
            self._record_changed_at = now
        if (new.uid, new.mark) != (old.uid, old.mark):
            self._mark_changed_at = now
        if new.handover and (not old.handover or old.handover.nonce != new.handover.nonce):
            self._request_expires_at = now + new.handover.ttl_seconds

        self.own = self._recognise(old, new)
        # Every write in doubt was conditional on an earlier state, so none can apply any more.
        self._in_doubt.clear()
        self.snapshot, self.seen, self.changed_at = new, True, now
        if new.uid:
            self._existed, self.version = True, new.version
            self._was_held |= new.record != Record()
            self._was_marked |= bool(new.mark)
            blank = not (new.record.holder or new.mark or new.problem)
            self.needs_reserving = blank and now < self.barrier
        else:
            self.needs_reserving = self._existed or self._wait_after_create
        return True

    def _history_lost(self, old: Snapshot, new: Snapshot) -> bool:
        if not new.uid:
            return False
        if new.uid != old.uid:
            return self._existed or (self._wait_after_create and not new.mark)
        if new.mark or old.mark:
            return not new.mark
        # Between two unmarked states, a whole term may have begun unseen and been wiped.
        if self._was_marked or self._wait_after_create:
            return not new.record.holder
        # A release by another elector leaves a record behind, and a wipe leaves none.
        return self._was_held and new.record == Record()

    def _recognise(self, old: Snapshot, new: Snapshot) -> Sent | None:
        if not new.mark or new.problem:
            return None
        unchanged = new.uid == old.uid and new.mark == old.mark
        sent = self.own if unchanged else self._in_doubt.get(new.mark)
        if sent and sent.record.in_whole_seconds() == new.record.in_whole_seconds():
            return sent
        return None

    def sending(self, now: float, record: Record, mark: Mark) -> None:
        # client-go compares records in whole seconds: a second renewal within one is invisible.
        counts_from = now
        if (
            self.own
            and self._timings.counts_whole_seconds
            and self.own.record.in_whole_seconds() == record.in_whole_seconds()
        ):
            counts_from = self.own.counts_from
        horizon = now - self._timings.lease
        self._in_doubt = {m: sent for m, sent in self._in_doubt.items() if sent.at > horizon}
        self._in_doubt[mark] = Sent(record, mark, now, counts_from)

    def refused(self, mark: Mark) -> None:
        self._in_doubt.pop(mark, None)

    def request(self, now: float) -> Handover | None:
        """The handover that is being asked of the present holder, unless it has expired."""
        request, mark = self.snapshot.handover, self.snapshot.holder_mark
        current = request and mark and (mark.holder, mark.state) == (request.holder, State.HELD)
        return request if current and now < self._request_expires_at else None

    @property
    def claim_in_doubt(self) -> bool:
        return any(mark.state == State.HELD for mark in self._in_doubt)

    @property
    def names_us(self) -> bool:
        """Whether it is ours to give up. Only `own` can make it ours to lead with."""
        mark = self.snapshot.holder_mark
        return bool(mark and self._is_ours(mark) and not self.snapshot.problem)

    @property
    def expires_at(self) -> float:
        """When the recorded holder must have stopped, unless the object changes again."""
        changed_at = self._record_changed_at
        if self.snapshot.holder_mark:
            changed_at = max(changed_at, self._mark_changed_at)
        return changed_at + self._lease_of(self.snapshot)

    @property
    def free_at(self) -> float:
        """When a write conditional on the present snapshot may take it."""
        if not self.seen or self.snapshot.problem or self.needs_reserving:
            return inf
        free_at, mark = self.barrier, self.snapshot.mark
        if mark and mark.state != State.RELEASED and not self._is_ours(mark):
            free_at = max(free_at, self._mark_changed_at + mark.duration_seconds)
        if self.snapshot.record.holder and not self.names_us:
            free_at = max(free_at, self.expires_at)
        return free_at

    def _is_ours(self, mark: Mark) -> bool:
        return mark.holder in self.harmless and mark.state != State.RESERVED

    def _lease_of(self, snapshot: Snapshot) -> float:
        record, mark = snapshot.record, snapshot.mark
        marked = mark.duration_seconds if mark and mark.state != State.RELEASED else 0
        if snapshot.holder_mark and snapshot.holder_mark.state == State.OFFERED:
            # Nobody works on an offer, so it need not be waited out in full.
            return marked
        if snapshot.holder_mark or not record.holder:
            return max(record.duration, marked)
        return max(record.duration, marked, self._timings.foreign_lease)
