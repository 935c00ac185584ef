"""What one candidate knows about one lock object: whose it is, and when it may be taken."""

from collections.abc import Sequence
from enum import Enum, auto
from math import inf

from msgspec import Struct

from tenure.election.core.past import Change, unfinished
from tenure.election.core.record import (
    ABSENT,
    Deputy,
    Handover,
    Record,
    Snapshot,
    State,
    TermAnnotation,
)
from tenure.election.core.timings import Timings

# A backup does not show the terms that came after it, so tokens leap over them.
LEAP = 10**9


class SentWrite(Struct, frozen=True):
    """A write that this candidate sent. It counts only once the object is seen to hold it."""

    record: Record
    term: TermAnnotation
    at: float
    # The earliest time at which this write can have restarted the standbys' timers.
    counts_from: float


class Rewind(Enum):
    """How an object came to hold a state from its own past."""

    COPY = auto()
    RESTORE = auto()
    MOVE = auto()


class LockView:
    """One candidate's view of one lock object.

    It takes in replies and watch events, which may arrive out of order, recognises this
    candidate's own writes, and says when the object may be taken.
    """

    def __init__(self, holder: str, timings: Timings, wait_after_create: bool) -> None:
        self._holder = holder
        # Holders whose records need no waiting out: this candidate, and those proved dead.
        self.harmless = {holder}
        # The deputies' sessions that are known to be over.
        self.gone: frozenset[Deputy] = frozenset()
        self._timings = timings
        self._wait_after_create = wait_after_create
        # The newest known state. It means nothing until a first answer has set `seen`.
        self.snapshot = ABSENT
        self.seen = False
        # Whether the object was ever seen to exist, to hold a record, and to be annotated.
        self._existed = self._was_held = self._was_annotated = False
        # Whether it was ever seen to name a holder.
        self._was_led = False
        # The last first reservation whose past was found to hold no unfinished term.
        self._vouched = ABSENT
        # The write of ours that the object holds now.
        self.own: SentWrite | None = None
        # Writes against the present snapshot that may have applied, or may still apply.
        self._in_doubt: dict[TermAnnotation, SentWrite] = {}
        # The last resourceVersion seen. Unlike the snapshot's, it outlives a deletion.
        self.version = 0
        # When this candidate saw a change: of anything, of the record, and of the annotation.
        self.changed_at = self._record_changed_at = self._term_changed_at = -inf
        # When the request for a handover runs out, counted from when it was first seen.
        self.request_expires_at = -inf
        # A leader whose record was deleted, wiped or rewound may be at work until this time.
        self.barrier = -inf
        # The lease duration of that destroyed record, and at least this candidate's own.
        self.destroyed_lease = timings.lease
        # Whether a newcomer would take the object at once, though a leader may be at work.
        self.needs_reserving = False
        # The last rewind, until the elector has reported it.
        self.rewind: Rewind | None = None
        # The highest version that a restore took back.
        self.lost_version = 0
        # A token is a version plus this offset, which grows by what a restore takes back.
        self.token_offset = 0

    def observe(self, now: float, new: Snapshot, asked_at: float = -inf) -> bool:
        """Take in a reply to a request sent at `asked_at`, or a watch event. True if it is news.

        Replies and events overtake each other, so versions order them. A request sent after the
        last news outranks its version: that is how absence and an etcd restore are noticed.
        """
        old = self.snapshot
        # After a restore, one version can come round again with other content.
        same = (new.fingerprint, new.mark) == (old.fingerprint, old.mark)
        if self.seen and same and (new.uid, new.version) == (old.uid, old.version):
            return False
        if new.version <= max(self.version, self.lost_version) and asked_at < self.changed_at:
            return False

        rewind = self._rewind(old, new)
        if rewind is Rewind.RESTORE:
            self.lost_version = max(self.lost_version, self.version)
            self.token_offset += max(self.version - new.version, 0)
        if new.mark:
            leap = (new.mark.replaces or 0) + LEAP if new.moved else 0
            self.token_offset = max(self.token_offset, new.mark.token_offset + leap)
        # A copied annotation stays on the object while another elector renews the record beside it.
        lingers = (
            (old.copied_by or old.moved) and old.mark == new.mark and rewind is not Rewind.RESTORE
        )
        if rewind and not lingers and self.rewind is not Rewind.RESTORE:
            self.rewind = rewind

        history_lost = bool(rewind) or self._history_lost(old, new)
        if old.uid and (new.uid != old.uid or history_lost):
            self.destroyed_lease = max(self._timings.lease, self._lease_of(old))
        if history_lost:
            self.barrier = max(self.barrier, now + self.destroyed_lease)
        if (new.uid, new.fingerprint) != (old.uid, old.fingerprint):
            self._record_changed_at = now
        if (new.uid, new.mark) != (old.uid, old.mark):
            self._term_changed_at = now
        if new.handover and (not old.handover or old.handover.nonce != new.handover.nonce):
            self.request_expires_at = now + new.handover.ttl_seconds

        self.own = self._recognise(old, new)
        # Every write in doubt was conditional on an earlier state, so none can apply any more.
        self._in_doubt.clear()
        self.snapshot, self.seen, self.changed_at = new, True, now
        if new.uid:
            self._existed, self.version = True, new.version
            self._was_held |= new.record != Record()
            self._was_annotated |= bool(new.mark)
            self._was_led |= bool(new.record.holder)
            # A first reservation is as good as blank to a newcomer whose server has forgotten.
            blank = new.mark.first if new.mark else not new.record.holder
            still_rewound = rewind or (self.needs_reserving and same)
            inviting = blank or bool(still_rewound and self._misleads(new))
            self.needs_reserving = inviting and not new.problem and now < self.barrier
        else:
            self.needs_reserving = self._existed or self._wait_after_create
        return True

    @property
    def unproven(self) -> bool:
        """Whether the object looks new, and all that this candidate has seen agrees with that."""
        return not (self._was_led or self._was_annotated)

    @property
    def needs_recalling(self) -> bool:
        """Whether the object's past could end the wait for a first reservation."""
        mark = self.snapshot.holder_mark
        settled = self._is_vouched or self.needs_reserving or self._wait_after_create
        return bool(mark and mark.first and not settled)

    @property
    def _is_vouched(self) -> bool:
        new, old = self.snapshot, self._vouched
        return (new.uid, new.mark, new.record) == (old.uid, old.mark, old.record)

    def recalled(self, now: float, reservation: Snapshot, changes: Sequence[Change]) -> None:
        if reservation is not self.snapshot:
            return
        offsets = (state.mark.token_offset for _, state in changes if state.mark)
        self.token_offset = max([self.token_offset, *offsets])
        if states := unfinished(changes):
            self.destroyed_lease = max(self._timings.lease, *map(self._lease_of, states))
            self.barrier = max(self.barrier, now + self.destroyed_lease)
            self.needs_reserving = True
        else:
            self._vouched = reservation

    def _rewind(self, old: Snapshot, new: Snapshot) -> Rewind | None:
        """Whether `new` is a state from the past, during whose absence a term may have begun."""
        if not new.uid:
            return None
        if new.version <= self.version:
            return Rewind.RESTORE
        if new.moved:
            return Rewind.MOVE
        # This needs no memory, so it holds for a newcomer and after any number of missed states.
        # A copy that looks unchanged counts again: it may have been put back a second time.
        if new.copied_by:
            return Rewind.COPY
        if new.uid != old.uid:
            return None
        # The annotation claims to follow a version that this replica saw followed by something
        # else. Either the versions have passed ours again since a restore, or a copy names no
        # manager.
        replaces = new.mark.replaces if new.mark and new.mark != old.mark else None
        if replaces is not None and replaces < old.version:
            return Rewind.RESTORE
        # Every elector counts transitions, so this also guards the term of a Go leader.
        if new.record != Record() and new.record.transitions < old.record.transitions:
            return Rewind.COPY
        return None

    def _misleads(self, rewound: Snapshot) -> bool:
        """Whether a candidate that missed the rewind could lead too soon, or with a low token."""
        term = rewound.holder_mark
        if not term:
            # Another elector may have taken the lock since, and its record is left alone.
            return not rewound.record.holder
        lasts = term.state in (State.HELD, State.RESERVED)
        return not lasts or bool(rewound.copied_by) or term.token_offset < self.token_offset

    def _history_lost(self, old: Snapshot, new: Snapshot) -> bool:
        if not new.uid:
            return False
        if new.uid != old.uid:
            return self._existed or (self._wait_after_create and not new.mark)
        if new.mark or old.mark:
            return not new.mark
        # Neither state is annotated, but a whole term may have begun between them and been wiped.
        if self._was_annotated or self._wait_after_create:
            return not new.record.holder or new.fingerprint == old.fingerprint
        # A release by another elector leaves a record behind, and a wipe leaves none.
        return self._was_held and new.record == Record()

    def _recognise(self, old: Snapshot, new: Snapshot) -> SentWrite | None:
        if not new.mark or new.problem:
            return None
        unchanged = new.uid == old.uid and new.mark == old.mark
        sent = self.own if unchanged else self._in_doubt.get(new.mark)
        if sent and sent.record.in_whole_seconds() == new.record.in_whole_seconds():
            return sent
        return None

    def sending(self, now: float, record: Record, term: TermAnnotation) -> None:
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
        self._in_doubt[term] = SentWrite(record, term, now, counts_from)

    def refused(self, term: TermAnnotation) -> None:
        self._in_doubt.pop(term, None)

    def request(self, now: float) -> Handover | None:
        """The handover that is being asked of the present holder, unless it has expired."""
        request, term = self.snapshot.handover, self.snapshot.holder_mark
        current = request and term and (term.holder, term.state) == (request.holder, State.HELD)
        return request if current and now < self.request_expires_at else None

    @property
    def claim_in_doubt(self) -> bool:
        return any(term.state == State.HELD for term in self._in_doubt)

    @property
    def names_us(self) -> bool:
        """Whether this candidate may release the object. Leading also needs a write in `own`."""
        term = self.snapshot.holder_mark
        return bool(term and self._is_ours(term) and not self.snapshot.problem)

    @property
    def held_by_another(self) -> bool:
        """Whether the record, or the annotation of a blanked record, names another candidate."""
        holder, term = self.snapshot.record.holder, self.snapshot.mark
        if not holder and term and term.state != State.RELEASED:
            holder = term.holder
        return holder not in ("", self._holder)

    @property
    def heard_at(self) -> float:
        """When the recorded holder last gave a sign of life."""
        if self.snapshot.holder_mark:
            return max(self._record_changed_at, self._term_changed_at)
        return self._record_changed_at

    @property
    def expires_at(self) -> float:
        """When the recorded holder must have stopped, unless the object changes again."""
        return self.heard_at + self._lease_of(self.snapshot)

    @property
    def is_deserted(self) -> bool:
        """Whether the holder's work has stopped, because all of its deputies have given up."""
        return bool(self.snapshot.deputies) and self.gone.issuperset(self.snapshot.deputies)

    @property
    def free_at(self) -> float:
        """When a write conditional on the present snapshot may take the object."""
        if not self.seen or self.snapshot.problem or self.needs_reserving:
            return inf
        free_at, term = self.barrier, self.snapshot.mark
        if self._is_vouched or self.is_deserted:
            return free_at
        if term and term.state != State.RELEASED and not self._is_ours(term):
            free_at = max(free_at, self._term_changed_at + term.duration_seconds)
        if self.snapshot.record.holder and not self.names_us:
            free_at = max(free_at, self.expires_at)
        return free_at

    def _is_ours(self, term: TermAnnotation) -> bool:
        return term.holder in self.harmless and term.state != State.RESERVED

    def _lease_of(self, snapshot: Snapshot) -> float:
        record, term = snapshot.record, snapshot.mark
        annotated = term.duration_seconds if term and term.state != State.RELEASED else 0
        if snapshot.holder_mark and snapshot.holder_mark.state == State.OFFERED:
            # Nobody works on an offer, so it need not be waited out in full.
            return annotated
        if snapshot.holder_mark or not record.holder:
            return max(record.duration, annotated)
        return max(record.duration, annotated, self._timings.foreign_lease)
