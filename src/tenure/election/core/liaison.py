"""Heartbeats between replicas, as a state machine with no I/O and no clock.

A leader names one or two standbys in the lock as its *deputies*. They may take the lock long before
its lease has run out, because the leader cannot go on working without them:

1. A standby answers heartbeats within a numbered *session*. An answer lets the leader work until
   `PROMISE` after it sent that heartbeat.
2. The deputies of one write are a *crew*. While a crew may be stored in the lock, the leader needs
   such an answer from one of its members, in the session that the lock names.
3. A session that hears no heartbeat for `GIVE_UP` is over for good. A later one opens another.
4. A deputy may take the lock once every session that the lock names is over.
5. A standby that exits says so. Its sessions never end, so they let the leader work for ever.

A `Liaison` runs in a process of its own, so that nothing that the work does can delay it. It takes
`Orders` from its replica's elections, and gives them `News`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from msgspec import Struct

from tenure.election.core.record import Deputy, Peer

BEAT, QUICK_BEAT, SLOW_BEAT = 0.2, 0.05, 2.0
# A deputy whose last answer is this old is replaced, while there is time to write that.
MISSED = 0.45
# The work is killed `STOP` after the promise ends. The rest of `GIVE_UP` absorbs clock drift.
PROMISE, STOP, GIVE_UP = 1.0, 0.3, 1.5
# No new crew can end a term sooner than this, so it is all that the work can be promised.
CERTAIN = 0.5
# How long a peer must answer without a gap before it is a deputy again.
PROBATION = 2.0
UNREACHABLE = 5.0
MOST_DEPUTIES = 2

Crew = tuple[Deputy, ...]


class Beat(Struct, frozen=True, tag=True):
    """A leader's heartbeat, with the time on its own clock."""

    sent: float


class Answer(Struct, frozen=True, tag=True):
    """A standby has heard that heartbeat, within this session."""

    sent: float
    session: int


class Farewell(Struct, frozen=True, tag=True):
    """The sender exits, and will never give this session up."""

    session: int


class Ask(Struct, frozen=True, tag=True):
    """One deputy asks the other whether its session is over."""

    session: int


class GaveUp(Struct, frozen=True, tag=True):
    """This session of the sender's is over."""

    session: int


Message = Beat | Answer | Farewell | Ask | GaveUp
# A message, and whom it is for.
Letter = tuple[Peer, Message]


class Orders(Struct, frozen=True):
    """All that a replica's elections want of its liaison. Each replaces the last."""

    peers: tuple[Peer, ...] = ()
    # Counts the times that all of the replica's work has stopped. No crew outlasts its spell.
    spell: int = 0
    # The oldest crew that a lock may hold. None unless some work is running.
    oldest: int | None = None
    # The stored crews that this replica is in, and the leaders whose rosters it is in.
    crews: tuple[Crew, ...] = ()
    leaders: tuple[str, ...] = ()


class News(Struct, frozen=True):
    """All that a liaison has to tell. Each replaces the last."""

    spell: int = 0
    # The crew to store in the lock, and its number within the spell.
    epoch: int = 0
    crew: Crew = ()
    # Until when the crews that may be stored let the work run.
    deadline: float = inf
    # This replica's sessions that have missed heartbeats, and anybody's that are over.
    quiet: frozenset[Deputy] = frozenset()
    gone: frozenset[Deputy] = frozenset()
    # The peers that should have been heard from, and those that have said farewell.
    unreachable: frozenset[str] = frozenset()
    left: frozenset[str] = frozenset()


@dataclass
class Contact:
    """What a liaison knows of one peer."""

    peer: Peer
    heard_at: float = -inf
    expected_since: float = inf
    left: bool = False
    # As a leader: the last heartbeat, and the last one that was answered, with that session.
    beat_at: float = -inf
    answered: float = -inf
    their_session: int = 0
    trusted_from: float = -inf
    # As a standby: the time in the peer's last heartbeat, when that arrived, and our session.
    last_beat: float = -inf
    beat_heard_at: float = -inf
    our_session: int = 0

    def hears_beats(self, now: float) -> bool:
        return now < self.beat_heard_at + GIVE_UP

    def is_unreachable(self, now: float) -> bool:
        return not self.left and now > max(self.expected_since, self.heard_at) + UNREACHABLE


class Liaison:
    """One replica's side of every session, as a leader and as a standby."""

    def __init__(self, holder: str) -> None:
        self.wake_at = -inf
        self._holder, self._orders = holder, Orders()
        self.contacts: dict[str, Contact] = {}
        # The crews that may be stored, by epoch, and until when each session lets the work run.
        self._epoch, self._crews = 0, dict[int, Crew]({0: ()})
        self._promises: dict[Deputy, float] = {}
        self._sessions = 0
        # The other deputies' sessions that they have said are over.
        self._testimony: set[Deputy] = set()
        self._asked_at = -inf

    # Inputs

    def ordered(self, now: float, orders: Orders) -> None:
        if orders.spell != self._orders.spell:
            self._epoch, self._crews = 0, {0: ()}
            for contact in self.contacts.values():
                contact.their_session, contact.answered = 0, -inf
        self._orders = orders
        self._retire(orders.oldest or 0)
        self._testimony &= {deputy for crew in orders.crews for deputy in crew}
        for peer in orders.peers:
            if peer.holder != self._holder:
                self.contacts.setdefault(peer.holder, Contact(peer))
        for holder, contact in self.contacts.items():
            expected = orders.oldest is not None or holder in orders.leaders
            contact.expected_since = min(contact.expected_since, now) if expected else inf

    def received(self, now: float, sender: str, message: Message) -> Iterator[Letter]:
        """Take in a message that is known to come from `sender`, and to be for this replica."""
        if not (contact := self.contacts.get(sender)):
            return
        match message:
            # A heartbeat that somebody repeats must not keep a session alive.
            case Beat(sent) if sent > contact.last_beat:
                if not self._goes_on(now, contact):
                    contact.our_session = self._sessions = self._sessions + 1
                contact.last_beat, contact.beat_heard_at, contact.heard_at = sent, now, now
                yield contact.peer, Answer(sent, contact.our_session)
            case Answer(sent, session) if contact.answered < sent <= now:
                self._answered(now, contact, sent, session)
            case Farewell(session):
                self._promises[Deputy(sender, session)], contact.left = inf, True
            case Ask(session) if self._is_over(now, session):
                yield contact.peer, GaveUp(session)
            case GaveUp(session):
                self._testimony.add(Deputy(sender, session))

    def farewell(self, now: float) -> Iterator[Letter]:
        """Nothing may be asked of this liaison afterwards."""
        for contact in self.contacts.values():
            if contact.hears_beats(now):
                yield contact.peer, Farewell(contact.our_session)

    # Decisions

    def advance(self, now: float, *, running: bool = True) -> list[Letter]:
        """Return what to send. A replica that is not `running` must seem dead to its deputies."""
        self.wake_at = now + BEAT
        self._forget(now)
        letters = list(self._ask(now))
        if self._orders.oldest is not None and running:
            letters += self._beat(now)
            if (crew := self._choose(now)) != self._crews[self._epoch]:
                self._epoch += 1
                self._crews[self._epoch] = crew
        return letters

    @property
    def deadline(self) -> float:
        ends = (max(map(self._promises.__getitem__, crew)) for crew in self._crews.values() if crew)
        return min(ends, default=inf)

    def news(self, now: float) -> News:
        ours = self._stored_sessions()
        heard = {c.our_session for c in self.contacts.values() if now < c.beat_heard_at + MISSED}
        return News(
            self._orders.spell,
            self._epoch,
            self._crews[self._epoch],
            self.deadline,
            frozenset(each for each in ours if each.session not in heard),
            frozenset(self._testimony | {e for e in ours if self._is_over(now, e.session)}),
            frozenset(h for h, contact in self.contacts.items() if contact.is_unreachable(now)),
            frozenset(holder for holder, contact in self.contacts.items() if contact.left),
        )

    # As a leader

    def _answered(self, now: float, contact: Contact, sent: float, session: int) -> None:
        unbroken = session == contact.their_session and now < contact.answered + MISSED + BEAT
        if contact.their_session and not unbroken:
            contact.trusted_from = now + PROBATION
        contact.their_session, contact.answered, contact.heard_at = session, sent, now
        deputy = Deputy(contact.peer.holder, session)
        self._promises[deputy] = max(self._promises.get(deputy, -inf), sent + PROMISE)

    def _beat(self, now: float) -> Iterator[Letter]:
        for contact in self.contacts.values():
            pause = SLOW_BEAT if contact.is_unreachable(now) else BEAT
            # Soon after an answer has failed to come, a lost packet is the likeliest cause.
            if contact.answered < contact.beat_at < contact.answered + PROMISE:
                pause = QUICK_BEAT
            if not contact.left:
                if now >= contact.beat_at + pause:
                    contact.beat_at, pause = now, QUICK_BEAT
                    yield contact.peer, Beat(now)
                self.wake_at = min(self.wake_at, contact.beat_at + pause)

    def _choose(self, now: float) -> Crew:
        """Every crew has a member that has just answered, or has no member."""
        ages = {
            Deputy(holder, contact.their_session): now - contact.answered
            for holder, contact in self.contacts.items()
            if not contact.left
        }
        kept = [each for each in self._crews[self._epoch] if ages.get(each, inf) < GIVE_UP]
        if all(ages[each] >= MISSED for each in kept):
            kept = []
        # Two deputies can hear from each other only if the roster has both.
        listed = (each for each in ages if self.contacts[each.holder].peer in self._orders.peers)
        trusted = (each for each in listed if now >= self.contacts[each.holder].trusted_from)
        added = [each for each in trusted if ages[each] < MISSED and each not in kept]
        return tuple(kept + added)[:MOST_DEPUTIES]

    def _retire(self, oldest: int) -> None:
        self._crews = {epoch: crew for epoch, crew in self._crews.items() if epoch >= oldest}

    # As a standby

    def _goes_on(self, now: float, contact: Contact) -> bool:
        """Whether a heartbeat that arrives now belongs to the last session."""
        return contact.hears_beats(now)

    def _is_over(self, now: float, session: int) -> bool:
        lasting = (each.our_session for each in self.contacts.values() if each.hears_beats(now))
        return 0 < session <= self._sessions and session not in lasting

    def _stored_sessions(self) -> set[Deputy]:
        return {each for crew in self._orders.crews for each in crew if each.holder == self._holder}

    def _ask(self, now: float) -> Iterator[Letter]:
        quiet = self.news(now).quiet
        crews = (crew for crew in self._orders.crews if quiet.intersection(crew))
        if not (awaited := {each for crew in crews for each in crew} - self.news(now).gone):
            return
        self.wake_at = now + QUICK_BEAT
        if now >= self._asked_at + QUICK_BEAT / 2:
            self._asked_at = now
            for holder, contact in self.contacts.items():
                sessions = sorted(each.session for each in awaited if each.holder == holder)
                yield from ((contact.peer, Ask(session)) for session in sessions)

    def _forget(self, now: float) -> None:
        listed = {peer.holder for peer in self._orders.peers}
        self.contacts = {
            holder: contact
            for holder, contact in self.contacts.items()
            if holder in listed or now < contact.heard_at + UNREACHABLE
        }
        named = {each for crew in self._crews.values() for each in crew}
        named |= {Deputy(h, contact.their_session) for h, contact in self.contacts.items()}
        self._promises = {each: until for each, until in self._promises.items() if each in named}
