"""Noticing that the holder of a lock has stopped renewing it."""

from collections.abc import Sequence
from math import inf

from tenure.election.core.lock_view import LockView
from tenure.election.core.timings import Timings


class Silence:
    """Says when to report that the holder has fallen silent, once for each silence.

    Whatever silenced the holder, such as the loss of a master, may have silenced this process's
    watches too. They must be reopened before this replica leads.
    """

    def __init__(self, views: Sequence[LockView], timings: Timings) -> None:
        self._views = views
        self._timings = timings
        self._reported = -inf

    def due_at(self) -> float:
        """When to report, which is no later than when the lock may be taken."""
        held = self._held()
        heard_at = max((view.heard_at for view in held), default=-inf)
        if heard_at <= self._reported:
            return inf
        # A holder with a longer lease than ours also renews less often.
        lease = max(view.snapshot.record.duration for view in held)
        due_at = heard_at + max(2.5 * self._timings.retry, lease / 3)
        return min(due_at, max(view.free_at for view in self._views))

    def reported(self) -> None:
        self._reported = max(view.heard_at for view in self._held())

    def _held(self) -> list[LockView]:
        return [view for view in self._views if view.held_by_another]
