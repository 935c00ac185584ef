"""Locks of the same name in other namespaces, when the user has named no namespace.

Such a lock is a rival if the scopes of the two overlap. A replica surveys the rivals after its own
claim is stored, and before its term begins. Of two that claim at once, at least one sees the other.
"""

from collections.abc import Mapping
from math import inf

from msgspec import Struct

from tenure.election.core.record import EVERYWHERE, Record, Snapshot, State
from tenure.election.core.timings import Timings


class Rival(Struct, frozen=True):
    """A rival's lock as it was last seen, and when its holder must have stopped."""

    namespace: str
    snapshot: Snapshot
    expires_at: float


class Rivals:
    """One candidate's view of its rivals. A `vigilant` one also surveys them during its terms."""

    def __init__(
        self, namespace: str, scope: tuple[str, ...], timings: Timings, *, vigilant: bool
    ) -> None:
        self._namespace, self._scope = namespace, set(scope or [namespace])
        self._timings, self._vigilant = timings, vigilant
        self._held: dict[str, Rival] = {}
        # When the last survey was sent, and the last one that was answered.
        self.asked_at = self._answered = -inf
        # The claim that awaits a survey, and when it was known to be stored.
        self._claim, self._claimed_at = -inf, -inf
        # A rival that was seen to renew its lock.
        self.live: Rival | None = None

    def surveyed(self, now: float, asked_at: float, found: Mapping[str, Snapshot]) -> None:
        """Take in the locks of this name, by namespace. One that has vanished is waited out."""
        if asked_at < self._answered:
            return
        self._answered = asked_at
        for namespace, new in found.items():
            mark, old = new.mark, self._held.get(namespace)
            if namespace == self._namespace or (mark and mark.first):
                continue
            if not new.record.holder and (not mark or mark.state == State.RELEASED):
                if new.record != Record() and not new.copied_by:
                    self._held.pop(namespace, None)
            elif self._overlaps(namespace, new) and not (old and _same(old.snapshot, new)):
                lease = max(new.record.duration, mark.duration_seconds if mark else 0)
                if not new.holder_mark:
                    lease = max(lease, self._timings.foreign_lease)
                rival = Rival(namespace, new, now + lease + self._deference(namespace))
                self._held[namespace] = rival
                if old and _term(old.snapshot) == _term(new):
                    self.live = rival

    def _overlaps(self, namespace: str, lock: Snapshot) -> bool:
        theirs = set((lock.mark.scope if lock.mark else ()) or [namespace])
        return EVERYWHERE in theirs | self._scope or bool(theirs & self._scope)

    def _deference(self, namespace: str) -> float:
        """Two that claim at once both step back. The namespace that sorts first returns first."""
        return self._timings.retry if namespace < self._namespace else 0

    def obstacle(self, now: float) -> Rival | None:
        """A rival whose holder may be at work."""
        return next((each for each in self._held.values() if now < each.expires_at), None)

    @property
    def free_at(self) -> float:
        if self.live or self._answered == -inf:
            return inf
        return max((each.expires_at for each in self._held.values()), default=-inf)

    def cleared(self, now: float, claim: float) -> bool:
        """Whether a survey has been answered that was sent after this `claim` was stored."""
        if claim != self._claim:
            self._claim, self._claimed_at = claim, now
        return self._answered >= self._claimed_at

    def next_survey_at(self, now: float, leading: bool) -> float:
        retry = self._timings.retry
        if self.asked_at < self._claimed_at:
            return now
        if rival := self.obstacle(now):
            return self.asked_at + retry / 2 + self._deference(rival.namespace)
        unanswered = self._answered == -inf or self._answered < self._claimed_at
        return self.asked_at + retry if unanswered or (leading and self._vigilant) else inf


def _same(old: Snapshot, new: Snapshot) -> bool:
    return (old.uid, old.fingerprint, old.mark) == (new.uid, new.fingerprint, new.mark)


def _term(lock: Snapshot) -> object:
    return lock.record.holder, lock.record.acquire_time, lock.mark and lock.mark.state
