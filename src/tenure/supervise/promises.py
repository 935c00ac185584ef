"""What a sidecar has told the programs that poll it, which it can neither see nor stop."""

from collections.abc import Callable
from dataclasses import replace
from math import inf

from tenure.election.roles import ReplicaStatus


class Promises:
    """The time until which a sidecar has said that it leads, and so may not release the lock.

    No promise is longer than `longest`, so that a sidecar that is told to stop can keep them all.
    """

    def __init__(self, longest: float, now: Callable[[], float]) -> None:
        self._longest, self._now = longest, now
        self._until = -inf
        # Whether further promises are made.
        self.open = False
        # Hears of each promise before it is given.
        self.record: Callable[[float], None] = lambda until: None

    @property
    def outstanding(self) -> float:
        """Seconds until the last promise has been kept."""
        return max(self._until - self._now(), 0)

    def make(self, status: ReplicaStatus) -> ReplicaStatus:
        """Return what to tell a program that asks now."""
        if not self.open:
            return replace(status, token=None, remaining=0)
        if not 0 < status.remaining < inf:
            return status
        remaining = min(status.remaining, self._longest)
        self._until = max(self._until, self._now() + remaining)
        self.record(self._until)
        return replace(status, remaining=remaining)
