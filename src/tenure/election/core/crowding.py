"""Letting others go first after lost races, so that a crowd of standbys sends few writes."""

from zlib import crc32

# Among a few replicas, some standby has nearly always lost fewer races in a row than this.
FREE_LOSSES = 2
SHORTEST_WAIT = 0.05


class Crowding:
    """One standby's record of races for a free lock. Only speed depends on it."""

    def __init__(self, holder: str) -> None:
        self._holder, self._losses, self._racing = holder, 0, False
        # Up to twice the shortest, so that those who wait do not all write at once either.
        self._wait = SHORTEST_WAIT * (1 + crc32(holder.encode()) / 2**32)

    @property
    def wait(self) -> float:
        """How long to leave a free lock to others."""
        return self._wait if self._losses >= FREE_LOSSES else 0

    def saw_vacancy(self) -> None:
        self._racing = True

    def saw_leader(self, leader: str) -> None:
        self._losses = 0 if leader == self._holder else self._losses + self._racing
        self._racing = False
