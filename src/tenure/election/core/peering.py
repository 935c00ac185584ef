"""What a replica's elections have to do with its peers. `liaison` has the rules.

Replicas find each other in the lock's *roster*. Only a writer of the lock can get into it, so that
is also what makes a peer's key trusted.
"""

from collections.abc import Callable, Sequence
from math import inf

from tenure.election.core.liaison import Crew, News, Orders
from tenure.election.core.lock_view import LockView
from tenure.election.core.record import Deputy, Peer, Snapshot, identity_of

LONGEST_ROSTER = 8
# The first pause between attempts at a write that cannot wait for the retry period.
URGENT_RETRY = 0.15


class Peering:
    """What the elections of one replica share: its place in rosters, and its liaison's news."""

    def __init__(self, me: Peer, deadline: Callable[[], float]) -> None:
        self.me = me
        # Unlike the one in the news, this is current even after the process has been blocked.
        self.deadline = deadline
        self.news = News()
        self.seats: list[Seat] = []
        self.spell = 0
        # Whether an election waits for a later deadline.
        self.held_back = False

    def holds_back(self, now: float) -> bool:
        """Whether a new term would have to stop at once, as the replica's other work must."""
        self.held_back |= (lapsed := self.news.deadline <= now)
        return lapsed

    @property
    def crew(self) -> tuple[int, Crew]:
        """The epoch and the deputies that a leader's write must have."""
        return (self.news.epoch, self.news.crew) if self.news.spell == self.spell else (0, ())

    def orders(self) -> Orders:
        stored = [view.snapshot for seat in self.seats for view in seat.views]
        ours = [each for each in stored if self.me in each.roster]
        return Orders(
            tuple(dict.fromkeys(peer for each in stored for peer in each.roster)),
            self.spell,
            min((seat.oldest for seat in self.seats if seat.oldest is not None), default=None),
            tuple(dict.fromkeys(each.deputies for each in stored if self.is_in(each.deputies))),
            tuple(dict.fromkeys(each.record.holder for each in ours)),
        )

    def is_in(self, crew: Crew) -> bool:
        return any(each.holder == self.me.holder for each in crew)


class Seat:
    """One election's part in a `Peering`."""

    def __init__(self, peering: Peering, views: Sequence[LockView]) -> None:
        self.peering, self.views = peering, views
        peering.seats.append(self)
        # The oldest crew that the lock may hold. None unless this election's work is running.
        self.oldest: int | None = None
        # The terms in whose rosters this replica has been, one for each object.
        self._enlisted = [("", "")] * len(views)
        self._quiet: frozenset[Deputy] = frozenset()
        self._urgent_for: object = None
        self._urgent_since = inf

    def began(self) -> None:
        self.oldest = 0

    def stopped(self) -> None:
        self.oldest = None
        if all(seat.oldest is None for seat in self.peering.seats):
            self.peering.spell += 1

    def deadline(self) -> float:
        return inf if self.oldest is None else self.peering.deadline()

    def outdated(self) -> int | None:
        """For a leader, note which crews are stored. Return an object that lacks the latest.

        A write in doubt is conditional on the stored one, so it never has an older crew.
        """
        epochs = [view.own.term.epoch if view.own else 0 for view in self.views]
        self.oldest = oldest = min(epochs)
        return epochs.index(oldest) if oldest != self.peering.crew[0] else None

    def becomes(self, now: float, *, urgent: bool) -> bool:
        """Note whether a write is `urgent`, and return whether that is so for a new reason."""
        reason = self.peering.crew if urgent else None
        fresh, self._urgent_for = urgent and reason != self._urgent_for, reason
        self._urgent_since = now if fresh else self._urgent_since
        return fresh

    def patience(self, now: float) -> float:
        """The pause after an urgent write. It grows, so that an outage meets few attempts."""
        return max(URGENT_RETRY, (now - self._urgent_since) / 4) if self._urgent_for else inf

    def fell_quiet(self) -> bool:
        """Whether the holder's heartbeats have stopped since the last call."""
        stored = {each for view in self.views for each in view.snapshot.deputies}
        before, self._quiet = self._quiet, self.peering.news.quiet & stored
        return bool(self._quiet - before)

    def unlisted(self, part: int) -> bool:
        """Whether a standby should add itself to this object's roster. It does so once a term."""
        snapshot = self.views[part].snapshot
        term, roster = (snapshot.record.holder, snapshot.record.acquire_time), snapshot.roster
        if self.peering.me in roster:
            self._enlisted[part] = term
        invited = snapshot.is_held and any(peer.holder == term[0] for peer in roster)
        return invited and self._enlisted[part] != term

    def roster(self, base: Snapshot, *, prune: bool = False) -> tuple[Peer, ...]:
        """The roster of `base`, with this replica as its newest entry.

        With `prune`, the peers that cannot be reached are left out too.
        """
        me, news = self.peering.me, self.peering.news
        absent = news.left | news.unreachable if prune else news.left
        others = [each for each in base.roster if each != me and each.holder not in absent]
        needed = {base.record.holder, *(each.holder for each in base.deputies)}

        def worth(peer: Peer) -> tuple[bool, bool]:
            # A peer with our name is most likely the process that this one replaces.
            return peer.holder in needed, identity_of(peer.holder) != identity_of(me.holder)

        while len(others) >= LONGEST_ROSTER:
            others.remove(min(others, key=worth))
        return (*others, me)
