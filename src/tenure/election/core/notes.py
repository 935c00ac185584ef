"""A note from one term's work to the next, which travels with the release of the lock."""

from math import inf

from tenure.election.core.record import ABSENT, Snapshot, State


class Notes:
    """The note that this replica's work is leaving, and the one that its term has inherited.

    A note is inherited only if no other term can have come between. So the successor must have
    seen the very write that the release replaced, and less than a lease ago.
    """

    def __init__(self, lease: float = 0) -> None:
        self.leaving = self.inherited = ""
        self._lease = lease
        self._held, self._held_at = ABSENT, -inf

    def saw(self, now: float, snapshot: Snapshot) -> None:
        mark = snapshot.holder_mark
        if mark and mark.state == State.HELD and snapshot.version != self._held.version:
            self._held, self._held_at = snapshot, now

    def left_by(self, holder: str, base: Snapshot) -> str:
        """The note for a release of `base`. A replica that stands aside frees others' locks too."""
        mark = base.holder_mark
        return self.leaving if mark and (mark.holder, mark.state) == (holder, State.HELD) else ""

    def claiming(self, now: float, base: Snapshot) -> None:
        """A standby is about to take the lock from the state `base`."""
        self.leaving = self.inherited = ""
        mark, held = base.mark, self._held
        if mark and mark.replaces == held.version and now < self._held_at + self._lease:
            # Another elector keeps the annotation through a term of its own, but counts that term.
            untouched = base.record.transitions == held.record.transitions + bool(base.holder_mark)
            self.inherited = mark.note if untouched else ""
