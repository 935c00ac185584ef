"""Noticing that the holder of a lock has stopped renewing it."""

from collections.abc import Sequence
from math import inf

from tenure.election.core.lock_view import Seat
from tenure.election.core.timings import Timings


class Silence:
    """Says when to report that the holder has fallen silent, once for each silence.

    Whatever silenced the holder, such as the loss of a master, may have silenced this process's
    watches too. They must be reopened before this replica leads.
    """

    def __init__(self, seats: Sequence[Seat], timings: Timings) -> None:
        self._seats = seats
        self._timings = timings
        self._reported = -inf

    def due_at(self) -> float:
        """When to report, which is no later than when the lock may be taken."""
        held = self._held()
        heard_at = max((seat.heard_at for seat in held), default=-inf)
        if heard_at <= self._reported:
            return inf
        # A holder with a longer lease than ours also renews less often.
        lease = max(seat.snapshot.record.duration for seat in held)
        due_at = heard_at + max(2.5 * self._timings.retry, lease / 3)
        return min(due_at, max(seat.free_at for seat in self._seats))

    def reported(self) -> None:
        self._reported = max(seat.heard_at for seat in self._held())

    def _held(self) -> list[Seat]:
        return [seat for seat in self._seats if seat.held_by_another]
