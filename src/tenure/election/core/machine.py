"""The election, as a state machine with no I/O and no clock.

A driver reports what happened through the input methods, then calls `advance` and carries out the
actions, and calls `advance` again at `wake_at`.

    STANDBY --every object holds a fresh write of ours--> LEADING
    LEADING --deadline passed, or an object changed-----> LOST
    LEADING, LOST --the work has stopped----------------> STANDBY
    STANDBY --asked to stop, and nothing to release-----> DONE

A lock is one or more objects, each followed by a `LockView`, and a term needs them all.
So two candidates exclude each other whenever their locks share an object.
"""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from math import ceil, inf

from msgspec import structs

from tenure.election.core import actions
from tenure.election.core.actions import Accept, Action, Write
from tenure.election.core.lock_view import LockView, Rewind, SentWrite
from tenure.election.core.notes import Notes
from tenure.election.core.past import Change
from tenure.election.core.peering import Seat
from tenure.election.core.record import (
    ABSENT,
    Handover,
    Peer,
    Record,
    Snapshot,
    State,
    TermAnnotation,
    timestamp,
)
from tenure.election.core.request_schedule import RequestSchedule
from tenure.election.core.rivals import Rivals
from tenure.election.core.silence import Silence
from tenure.election.core.timings import Timings

LONGEST_RELEASE, LONGEST_RECALL_PAUSE = 5.0, 2.0
AT_WORK = (State.HELD, State.SHARED)


class Phase(Enum):
    """Where a replica is in its election. The module's docstring shows the transitions."""

    STANDBY = auto()
    LEADING = auto()
    LOST = auto()
    DONE = auto()


class Elector:
    """One replica's decisions in one election: when to take, renew and give up the lock.

    The elections in `sharing` wrap the inputs and `advance`, and override only the methods under
    "Points to extend". No private method is overridden.
    """

    def __init__(
        self,
        holder: str,
        timings: Timings,
        parts: int = 1,
        *,
        candidate: bool = True,
        wait_after_create: bool = False,
    ) -> None:
        self.holder = holder
        self.timings = timings
        self.views = [LockView(holder, timings, wait_after_create) for _ in range(parts)]
        self.phase = Phase.STANDBY
        self.deadline = -inf
        self.wake_at = -inf
        self.leader: str | None = None
        self._schedules = [RequestSchedule(timings) for _ in range(parts)]
        self._silence = Silence(self.views, timings)
        self.candidate = candidate
        # With two objects, the next term's lock may have only one of them.
        self.notes = Notes(timings.lease if parts == 1 else 0)
        # The namespaces in which the work acts, and for a bare lock name, who else acts there.
        self.scope: tuple[str, ...] = ()
        self.rivals: Rivals | None = None
        # Set if the replica exchanges heartbeats with its peers.
        self.seat: Seat | None = None
        self._announced = False
        self._serial = 0
        # Writes up to this serial number belong to earlier terms, and cannot start a new term.
        self._spent = 0
        self._stopping = False
        self._eligible = True
        self._give_up_at = inf
        self._abandoned = ""
        # Who gets the lock once the work has stopped.
        self._successor = ""
        self._writer = ""

    @property
    def snapshots(self) -> list[Snapshot]:
        return [view.snapshot for view in self.views]

    # Inputs

    def replied(self, now: float, part: int, snapshot: Snapshot, asked_at: float) -> None:
        """A read or a write, sent at `asked_at`, was answered with the object's state."""
        self._schedules[part].answered(asked_at)
        if self.views[part].observe(now, snapshot, asked_at):
            self._schedules[part].news(now, snapshot.version)
            self.notes.saw(now, snapshot)
        elif snapshot.version > self.views[part].version:
            # The view ignored a higher version, which may date from before a restore of etcd.
            # Only a fresh read can tell whether it does.
            self._schedules[part].must_read = True

    def recalled(
        self, now: float, part: int, reservation: Snapshot, changes: Sequence[Change]
    ) -> None:
        self.views[part].recalled(now, reservation, changes)

    def retry_after(self, now: float, part: int, delay: float, *, write: bool) -> None:
        """Try a refused request again after `delay`, or at the last good moment if that is sooner.

        That moment leaves time for a few attempts to renew the term, or to release the lock.
        """
        timings, schedule = self.timings, self._schedules[part]
        limit = self.deadline if self.phase is Phase.LEADING else self._give_up_at
        last_chance = limit - min(timings.retry, timings.renew / 4)
        until = min(now + min(delay, timings.lease), last_chance)
        if until > now + timings.shortest_retry:
            schedule.throttled_until = until
            if write:
                schedule.next_write_at = until

    def write_failed(self, write: Write | Accept, *, refused: bool) -> None:
        """Unless the server itself `refused` it, the write may have applied, or may still."""
        if refused and isinstance(write, Write):
            self.views[write.part].refused(write.term)
        # Whoever lost a race has usually seen the winner's write already.
        overtaken = write.base is not self.views[write.part].snapshot
        self._schedules[write.part].must_read |= not (refused and overtaken)

    def watched(self, now: float, part: int, snapshot: Snapshot) -> None:
        self._schedules[part].watched(snapshot.version, self.views[part].version)
        self.replied(now, part, snapshot, -inf)

    def watched_deletion(self, now: float, part: int, uid: str) -> None:
        if self.views[part].snapshot.uid == uid:
            self.replied(now, part, ABSENT, now)

    def watch_changed(self, part: int, *, watching: bool, late: bool = False) -> None:
        """A watch joined `late` does not begin with the object's state."""
        self._schedules[part].watch_changed(watching)
        self._schedules[part].must_read |= late

    def proved_dead(self, holder: str) -> None:
        """Every process that worked for `holder` is gone, for good."""
        for view in self.views:
            view.harmless.add(holder)

    def abandon(self, reason: str) -> None:
        """End the term now, because the work could no longer be stopped on time."""
        if self.phase is Phase.LEADING:
            self._abandoned = reason

    def work_stopped(self) -> None:
        """Nothing that the term started is running. Only now may the lock be released."""
        if self.phase in (Phase.LEADING, Phase.LOST):
            self.phase, self._spent, self._abandoned = Phase.STANDBY, self._serial, ""
            if self.seat and self.seat.oldest is not None:
                self.seat.stopped()
            for schedule in self._schedules:
                schedule.next_write_at = schedule.throttled_until = -inf

    def decline(self) -> None:
        """The work was asked to drain and goes on instead. The next renewal drops the request."""
        self._successor = ""
        for view in self.views:
            view.request_expires_at = -inf

    def stop(self) -> None:
        """Campaign no more. A running term is renewed until its work has stopped."""
        self._stopping = True

    def set_eligible(self, eligible: bool) -> None:
        """An ineligible replica only follows the lock. Its term is renewed until the work stops."""
        self._eligible = eligible

    # Decisions

    def advance(self, now: float, wall: float) -> list[Action]:
        """Return what to do at `now`. The time of day, `wall`, is only written, never compared."""
        self.wake_at = inf
        todo = [*self._rewinds(), *self._hear_peers()]
        if self.phase is Phase.STANDBY and self.candidate:
            todo += self._leave(now, wall) if self._stopping else self._campaign(now, wall)
        elif self.phase is Phase.STANDBY and self._stopping:
            todo += self._finish()
        if self.phase is Phase.LEADING:
            todo += self._lead(now, wall)
        if self.phase is Phase.LOST:
            todo += self._reserve(now, wall)
        if self.phase is not Phase.DONE:
            todo += self._look(now)
            todo += self._survey(now)
            todo += self._announce(now)
        return todo

    def _due(self, now: float, at: float) -> bool:
        """Whether `at` has come. If not, wake up for it."""
        if at > now:
            self.wake_at = min(self.wake_at, at)
        return at <= now

    def _rewinds(self) -> Iterator[Action]:
        for part, view in enumerate(self.views):
            if view.rewind is Rewind.RESTORE:
                yield actions.Restored(part, view.version + view.token_offset)
            elif view.rewind is Rewind.MOVE:
                yield actions.Moved(part, view.token_offset)
            elif view.rewind:
                yield actions.Copied(part, view.snapshot.copied_by)
            view.rewind = None

    def _hear_peers(self) -> Iterator[Action]:
        if self.seat:
            for view in self.views:
                view.gone = self.seat.peering.news.gone
            if self.seat.fell_quiet():
                # The API server may have gone with the holder. Find out before it is needed.
                for schedule in self._schedules:
                    schedule.must_read = True
                yield actions.Silent()

    def _patience(self, now: float, *, urgent: bool) -> float:
        """The pause between writes. One that becomes `urgent` waits for no earlier attempt."""
        if not self.seat:
            return self.timings.retry
        if self.seat.becomes(now, urgent=urgent):
            for schedule in self._schedules:
                schedule.next_write_at = -inf
        return min(self.timings.retry, self.seat.patience(now))

    def _campaign(self, now: float, wall: float) -> Iterator[Action]:
        if self._due(now, self._silence.due_at()):
            self._silence.reported()
            yield actions.Silent()
        yield from self._reserve(now, wall)
        yield from self._recall(now)
        rivals, free_at = self.rivals, max(view.free_at for view in self.views)
        if not any(self.releasable(now, view) for view in self.views):
            self._successor = ""
            if rivals and rivals.live:
                yield actions.Refuse(rivals.live.namespace, rivals.live.snapshot.record.holder)
        if rivals:
            free_at = max(free_at, rivals.free_at)
        if self.seat and self.seat.peering.holds_back(now):
            free_at = inf
        patience = self._patience(now, urgent=any(view.is_deserted for view in self.views))
        if not self._eligible:
            yield from self._release(now, wall, self.timings.retry)
        elif self._successor or not self._due(now, free_at):
            # Half of a dual lock is of no use to us, and would hold up the others.
            yield from self._release(now, wall, self.timings.retry)
            yield from self.seek_handover(now)
            yield from self.enlist(now)
        elif any(view.unproven for view in self.views):
            yield from self._reserve(now, wall, first=True)
        elif not self.may_begin(now):
            yield from self.claim(now, wall, self._stalest(), patience)
        elif rivals and not rivals.cleared(now, self.confirmed_until()):
            self._due(now, self.confirmed_until())
        else:
            self.phase, self.deadline = Phase.LEADING, self.confirmed_until()
            for schedule in self._schedules:
                schedule.throttled_until = -inf
            if self.seat:
                self.join_the_crew(self.seat)
            # Versions come from etcd's revision, so they keep rising when the lock is deleted.
            version = max(view.version for view in self.views)
            yield actions.Begin(version + self.token_offset(), self.deadline)

    def _recall(self, now: float) -> Iterator[Action]:
        for part, (view, schedule) in enumerate(zip(self.views, self._schedules, strict=True)):
            wanted = view.needs_recalling and now < view.free_at
            if wanted and self._due(now, schedule.next_recall_at):
                schedule.next_recall_at = now + min(self.timings.retry, LONGEST_RECALL_PAUSE)
                self._due(now, schedule.next_recall_at)
                yield actions.Recall(part, view.snapshot)

    def _survey(self, now: float) -> Iterator[Action]:
        rivals, leading = self.rivals, self.phase is Phase.LEADING
        if rivals and self._due(now, rivals.next_survey_at(now, leading)):
            rivals.asked_at = now
            self._due(now, rivals.next_survey_at(now, leading))
            yield actions.Survey()

    def _lead(self, now: float, wall: float) -> Iterator[Action]:
        # Check for a loss first, so that a renewal confirmed after the deadline revives no term.
        if reason := self.loss(now):
            self.phase = Phase.LOST
            yield actions.End(reason)
            return
        if (deadline := self.confirmed_until()) > self.deadline:
            self.deadline = deadline
            self._due(now, deadline)
            yield actions.Extend(deadline)
        for view in self.views:
            request = view.request(now)
            if request and request.accepted_by and not self._successor:
                self._successor = request.accepted_by
                yield actions.Drain(self._successor)
        outdated = self.seat.outdated() if self.seat and self.seat.oldest is not None else None
        part = self._stalest() if outdated is None else outdated
        # Attempts do not wait for one another, and come faster as the deadline nears.
        patience = max((self.deadline - now) / 3, self.timings.shortest_retry)
        patience = min(patience, self._patience(now, urgent=outdated is not None))
        renew_at = self._renewed_at(part) + self.timings.renewal_interval
        if outdated is not None or self._due(now, renew_at):
            yield from self.claim(now, wall, part, patience)

    def _leave(self, now: float, wall: float) -> Iterator[Action]:
        allowance = min(self.timings.request_timeout, LONGEST_RELEASE)
        self._give_up_at = min(self._give_up_at, now + allowance)
        pending = any(self.releasable(now, view) or view.claim_in_doubt for view in self.views)
        if pending and not self._due(now, self._give_up_at):
            yield from self._release(now, wall, allowance / 5)
        else:
            yield from self._finish()

    def _finish(self) -> Iterator[Action]:
        self.phase, self.wake_at = Phase.DONE, inf
        yield actions.Done()

    def _look(self, now: float) -> Iterator[Action]:
        for part, schedule in enumerate(self._schedules):
            renewing = self.phase is Phase.LEADING
            if self._due(now, schedule.next_read_at(renewing)):
                schedule.asked_at, schedule.must_read = now, False
                self._due(now, schedule.next_read_at(renewing))
                yield actions.Read(part)
            if self._due(now, schedule.stalled_at):
                schedule.watch_changed(False)
                self._due(now, schedule.next_read_at(renewing))
                yield actions.Rewatch(part)

    def _announce(self, now: float) -> Iterator[Action]:
        if not all(view.seen for view in self.views):
            return
        leader = self.holder if self.phase is Phase.LEADING else None
        for view in self.views:
            holder, term = view.snapshot.record.holder, view.snapshot.holder_mark
            at_work = holder not in view.harmless and (not term or term.state in AT_WORK)
            if holder and at_work and not self._due(now, view.expires_at):
                leader = holder
        if leader != self.leader or not self._announced:
            self.leader, self._announced = leader, True
            yield actions.Announce(leader)

    # Points to extend

    def confirmed_write(self, view: LockView) -> SentWrite | None:
        """Our stored write to this object, if a term may rest on it."""
        own = view.own
        return (
            own if own and own.term.state == State.HELD and own.term.serial > self._spent else None
        )

    def confirmed_until(self) -> float:
        """The deadline that our stored writes allow a term."""
        writes = map(self.confirmed_write, self.views)
        return min(own.counts_from if own else -inf for own in writes) + self.timings.renew

    def may_begin(self, now: float) -> bool:
        """Whether our stored writes are enough to begin a term."""
        # The next leader may share only one object with us, so each must carry our token's offset.
        offsets = {view.own.term.token_offset for view in self.views if view.own}
        fresh = self.confirmed_until() > now + self.timings.shortest_retry
        return fresh and offsets == {self.token_offset()}

    def join_the_crew(self, seat: Seat) -> None:
        """From the start of a term, its work depends on the replica's deputies."""
        seat.began()

    def roster(self, base: Snapshot, state: State) -> tuple[Peer, ...]:
        """The roster that a write of ours stores. Each term starts its own."""
        if not self.seat or state != State.HELD:
            return ()
        return self.seat.roster(base if self.phase is Phase.LEADING else ABSENT)

    def enlist(self, now: float) -> Iterator[Action]:
        """What a standby does to become a deputy."""
        for part, view in enumerate(self.views):
            seat, base = self.seat, view.snapshot
            if seat and seat.unlisted(part) and self._may_write(now, part, self.timings.retry):
                yield Accept(part, base, base.handover, seat.roster(base))

    def token_offset(self) -> int:
        """What a token adds to a version, so that tokens rise across a restore of etcd."""
        return max(view.token_offset for view in self.views)

    def loss(self, now: float) -> str:
        """Why the running term is over, or an empty string if it goes on."""
        if self._due(now, self.deadline):
            # A running process is woken at the deadline, so it never learns of it this late.
            paused = now >= self.deadline + self.timings.stop_allowance
            return actions.STOOD_STILL if paused else "timed out waiting for the condition"
        if self.seat and self._due(now, self.seat.deadline()):
            return "no deputy has answered, and the lock could not be changed in time"
        for view in self.views:
            if not view.snapshot.uid:
                return "the lock was deleted"
            if not self.confirmed_write(view):
                return f"another writer changed the lock; it names {view.snapshot.record.holder!r}"
        if rival := self.rivals and self.rivals.obstacle(now):
            return f"a lock of the same name is held in the namespace {rival.namespace}"
        return self._abandoned

    def claim(self, now: float, wall: float, part: int, patience: float) -> Iterator[Action]:
        """Write the record that takes or renews one object of the lock."""
        stamp = timestamp(wall)
        if own := next(filter(None, map(self.confirmed_write, self.views)), None):
            acquired, transitions = own.record.acquire_time, own.record.transitions
        else:
            acquired, transitions = stamp, max(map(self._next_count, self.views))
            self.notes.claiming(now, self.views[part].snapshot)
        record = Record(self.holder, self.timings.lease, acquired, stamp, transitions)
        # A request lasts for one term at most: renewals keep it, and every other write drops it.
        view, request = self.views[part], None
        if self.phase is Phase.LEADING:
            request = view.snapshot.handover if self._successor else view.request(now)
        yield from self._write(now, part, record, State.HELD, patience, request)

    def releasable(self, now: float, view: LockView) -> bool:
        """Whether a standby should let go of this object."""
        # While a destroyed record is waited out, a release would let in newcomers who never saw it.
        if not view.names_us or now < view.barrier:
            return False
        # A dual lock is offered one object at a time, so keep this offer until the other arrives.
        offered = view.snapshot.mark and view.snapshot.mark.state == State.OFFERED
        return self._stopping or not self._eligible or not offered

    def seek_handover(self, now: float) -> Iterator[Action]:
        """What a standby does to be handed a lock that another holds."""
        for part, view in enumerate(self.views):
            request = view.request(now)
            if not request or request.accepted_by or request.holder == self.holder:
                continue
            wanted = not request.to or request.is_for(self.holder)
            able = all(
                other.snapshot.record.holder == request.holder or other.free_at <= now
                for other in self.views
            )
            if wanted and able and self._may_write(now, part, self.timings.retry):
                answered = structs.replace(request, accepted_by=self.holder)
                yield Accept(part, view.snapshot, answered, view.snapshot.roster)

    # Our own writes

    def _renewed_at(self, part: int) -> float:
        own = self.confirmed_write(self.views[part])
        return own.at if own else -inf

    def _stalest(self) -> int:
        """The object to write next. Ties go to the first, which keeps client-go's order."""
        return min(range(len(self.views)), key=self._renewed_at)

    def _next_count(self, view: LockView) -> int:
        record = view.snapshot.record
        return record.transitions + (bool(view.snapshot.uid) and record.holder != self.holder)

    def _reserve(self, now: float, wall: float, *, first: bool = False) -> Iterator[Action]:
        """Fill a deleted, wiped or rewound object at once, so that other candidates wait too.

        An object that only may have been deleted or wiped gets a `first` reservation.
        """
        for part, view in enumerate(self.views):
            if view.unproven if first else view.needs_reserving:
                stamp, count = timestamp(wall), view.snapshot.record.transitions
                record = Record(self.holder, ceil(view.destroyed_lease), stamp, stamp, count)
                if first:
                    record = structs.replace(record, transitions=self._next_count(view))
                retry = self.timings.retry
                yield from self._write(now, part, record, State.RESERVED, retry, first=first)

    def _release(self, now: float, wall: float, patience: float) -> Iterator[Action]:
        for part, view in enumerate(self.views):
            if self.releasable(now, view):
                stamp, count = timestamp(wall), view.snapshot.record.transitions
                record, state = Record("", 1, stamp, stamp, count), State.RELEASED
                if self._successor:
                    # An empty holder would let anyone win.
                    record = Record(self._successor, self.timings.lease, stamp, stamp, count + 1)
                    state = State.OFFERED
                # The release can land at any time, so no claim from before it may begin a term.
                self._spent = self._serial
                yield from self._write(now, part, record, state, patience)
                return

    def _write(
        self,
        now: float,
        part: int,
        record: Record,
        state: State,
        patience: float,
        request: Handover | None = None,
        *,
        first: bool = False,
    ) -> Iterator[Action]:
        if self._may_write(now, part, patience):
            self._serial += 1
            duration = self.timings.offer if state == State.OFFERED else record.duration
            holder, base = record.holder or self.holder, self.views[part].snapshot
            serial, offset, writer = self._serial, self.token_offset(), self._writer
            ends = state in (State.RELEASED, State.OFFERED)
            note = self.notes.left_by(self.holder, base) if ends else ""
            term = TermAnnotation(
                holder, state, duration, serial, base.version, offset, writer, note
            )
            term = structs.replace(term, first=first, uid=base.uid, scope=self.scope)
            if self.seat and self.phase is Phase.LEADING and state == State.HELD:
                epoch, deputies = self.seat.peering.crew
                term = structs.replace(term, deputies=deputies, epoch=epoch)
            self.views[part].sending(now, record, term)
            yield Write(part, base, record, term, request, self.roster(base, state))

    def _may_write(self, now: float, part: int, patience: float) -> bool:
        """Whether to write now. A write against an unchanged snapshot waits out `patience`."""
        schedule = self._schedules[part]
        if not self._due(now, schedule.next_write_at):
            return False
        schedule.asked_at, schedule.next_write_at = now, now + patience
        self._due(now, schedule.next_write_at)
        return True
