"""A manager from start to exit, as a state machine with no I/O and no clock.

A driver reports what happened through the input methods, then calls `advance` and carries out the
actions, and calls `advance` again at `wake_at`.

    STARTING   --every cache is full or has failed--------> STANDBY
    STANDBY    --the election is won----------------------> LEADING
    LEADING    --a signal, a handover, or no ability------> DRAINING
    LEADING    --a bucket is asked for--------------------> YIELDING
    YIELDING   --no reconcile is running, or as LEADING---> DRAINING
    YIELDING   --a reconcile takes long-------------------> LEADING
    LEADING    --the term is lost-------------------------> CANCELLING
    DRAINING   --a loss, a second signal, or the grace----> CANCELLING
    DRAINING, CANCELLING --the work has stopped-----------> STANDBY, or DONE
    STARTING, STANDBY    --a signal-----------------------> DONE

A replica that can run only some controllers campaigns only for a lock that the others have left
vacant. As leader it offers handovers, which only a replica that can run them all accepts. So the
lock moves to such a replica if there is any, and otherwise stays where it is.

A sharded manager has one such machine for each bucket. Evening out the shares is not worth
cancelling a reconcile, so a bucket with a long one stays where it is.

A "signal" is any request to stop: SIGTERM, SIGINT, or a cancellation of `Manager.run`.
"""

from collections.abc import Iterator
from enum import Enum, auto
from math import inf

from tenure.election.core.timings import Timings

# A leader leaves this many times an offer's length between its offers of a handover.
OFFER_SPACING = 3


class Phase(Enum):
    """Where a manager is between its start and its exit."""

    STARTING = auto()
    STANDBY = auto()
    LEADING = auto()
    YIELDING = auto()
    DRAINING = auto()
    CANCELLING = auto()
    DONE = auto()


class Ability(Enum):
    """Which of its controllers a replica could run, judged by its caches."""

    # Some cache is filling for the first time.
    UNKNOWN = auto()
    NONE = auto()
    SOME = auto()
    ALL = auto()


class Action(Enum):
    """What the state machine asks of its driver."""

    # Start the election's thread.
    JOIN = auto()
    # Campaign, or only follow the lock.
    CAMPAIGN = auto()
    STAND_ASIDE = auto()
    START_WORK = auto()
    OFFER_HANDOVER = auto()
    # Say that the coming drain is for want of ability.
    STEP_DOWN = auto()
    # Start no reconcile for now, and after that: refuse the handover and go on.
    HOLD = auto()
    DECLINE = auto()
    # Start no more reconciles.
    DRAIN = auto()
    CANCEL = auto()
    # End the process without releasing the lock, since the work will not stop.
    ABORT = auto()
    # Release the lock and stand by for another term.
    REJOIN = auto()


class Phases:
    """Decides when a manager campaigns, works, drains and exits.

    Without an `election` there is nobody to give way to, so ability never ends the term.
    """

    def __init__(
        self, timings: Timings, grace: float, *, rejoin: bool, election: bool, bucket: bool = False
    ) -> None:
        self.phase = Phase.STARTING
        self.wake_at = inf
        # Whether the running term, or else the last one, was lost.
        self.lost = False
        self._timings = timings
        self._grace = grace
        self._rejoin = rejoin
        self._election = election
        self._bucket = bucket
        self._longest_reconcile: float | None = 0
        self._signals = 0
        self._ability, self._ability_since = Ability.UNKNOWN, -inf
        self._vacant_since = inf
        self._eligible: bool | None = None
        self._won = self._handing_over = self._stopped = False
        self._offer_at = -inf
        # When the grace ends while draining, and when to abort while cancelling.
        self._limit = inf

    @property
    def failed(self) -> bool:
        """Whether the exit is because of a lost term."""
        return self.lost and not self._signals

    # Inputs

    def signalled(self) -> None:
        self._signals += 1

    def assessed(self, now: float, ability: Ability) -> None:
        if ability is not self._ability:
            self._ability, self._ability_since = ability, now

    def saw_lock(self, now: float, *, vacant: bool) -> None:
        self._vacant_since = min(self._vacant_since, now) if vacant else inf

    def saw_term(self, *, handing_over: bool, lost: bool) -> None:
        """The election has granted a term, and this is its state. Only the election ends it."""
        self._won, self._handing_over, self.lost = True, handing_over, lost

    def saw_work(self, longest_reconcile: float | None) -> None:
        """For how long the oldest running reconcile has run. None if none is running."""
        self._longest_reconcile = longest_reconcile

    def work_stopped(self) -> None:
        """Every reconcile of the term has ended, and every thread that they started."""
        self._stopped = True

    # Decisions

    def advance(self, now: float) -> list[Action]:
        self.wake_at = inf
        actions: list[Action] = []
        if self.phase in (Phase.STARTING, Phase.STANDBY):
            actions += self._stand_by(now)
        if self.phase in (Phase.LEADING, Phase.YIELDING):
            actions += self._lead(now)
        if self.phase in (Phase.DRAINING, Phase.CANCELLING):
            actions += self._wind_down(now)
        return actions

    def _due(self, now: float, at: float) -> bool:
        """Whether `at` has come. If not, wake up for it."""
        if at > now:
            self.wake_at = min(self.wake_at, at)
        return at <= now

    def _stand_by(self, now: float) -> Iterator[Action]:
        if self._signals:
            self.phase = Phase.DONE
        elif self._won:
            self.phase, self._offer_at = Phase.LEADING, now + self._timings.offer
            yield Action.START_WORK
        # A replica with cold caches must not win against a replica that could start at once.
        elif self._ability is not Ability.UNKNOWN:
            yield from self._choose_eligibility(now)
            if self.phase is Phase.STARTING:
                self.phase = Phase.STANDBY
                yield Action.JOIN

    def _choose_eligibility(self, now: float) -> Iterator[Action]:
        # An offer's length is enough for an able standby to take the lock, even one that polls.
        eligible = self._ability is Ability.ALL or (
            self._ability is Ability.SOME
            and self._due(now, self._vacant_since + self._timings.offer)
        )
        if eligible != self._eligible:
            self._eligible = eligible
            yield Action.CAMPAIGN if eligible else Action.STAND_ASIDE

    def _lead(self, now: float) -> Iterator[Action]:
        unable = self._election and self._ability is Ability.NONE
        urgent, running = self._signals or self.lost or unable, self._longest_reconcile
        may_decline = self._bucket and self._handing_over and not urgent
        if may_decline and self.phase is Phase.LEADING:
            self.phase = Phase.YIELDING
            yield Action.HOLD
        elif may_decline and running is not None:
            if self._due(now, now - running + self._timings.offer):
                self.phase, self._handing_over = Phase.LEADING, False
                yield Action.DECLINE
        elif urgent or self._handing_over:
            self.phase, self._limit = Phase.DRAINING, now + self._grace
            if unable and not self.lost:
                yield Action.STEP_DOWN
            yield Action.DRAIN
        elif self._election and self._ability is Ability.SOME:
            # A fault that all replicas share reaches them at slightly different times. Waiting
            # keeps the lock from going to a standby that is about to find the same fault.
            settled_at = self._ability_since + self._timings.offer
            if self._due(now, max(self._offer_at, settled_at)):
                self._offer_at = now + OFFER_SPACING * self._timings.offer
                self._due(now, self._offer_at)
                yield Action.OFFER_HANDOVER

    def _wind_down(self, now: float) -> Iterator[Action]:
        if self._stopped:
            yield from self._end_term(now)
        elif self.phase is Phase.CANCELLING:
            if self._due(now, self._limit):
                yield Action.ABORT
        elif self.lost or self._signals > 1 or self._due(now, self._limit):
            # After a loss, the election's thread ends the process if the work runs on. A term that
            # still holds would be renewed for ever, so only that case needs a limit here.
            self.phase = Phase.CANCELLING
            self._limit = inf if self.lost else now + self._timings.stop_allowance
            self._due(now, self._limit)
            yield Action.CANCEL

    def _end_term(self, now: float) -> Iterator[Action]:
        if self._signals or (self.lost and not self._rejoin):
            self.phase = Phase.DONE
            return
        self.phase, self._vacant_since = Phase.STANDBY, inf
        self._won = self._handing_over = self._stopped = False
        # Set eligibility before rejoining, or an unable replica would retake the lock at once.
        yield from self._choose_eligibility(now)
        yield Action.REJOIN
