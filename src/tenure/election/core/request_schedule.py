"""When to read one lock object, and when to stop believing in its watch.

Only liveness depends on this. Safety rests on conditional writes, however stale the view.
"""

from math import inf

from tenure.election.core.timings import Timings


class RequestSchedule:
    """When one lock object is next read or written, and whether its watch has stalled."""

    def __init__(self, timings: Timings) -> None:
        self._timings = timings
        self.watching = False
        self.must_read = False
        self.asked_at = -inf
        self.next_write_at = self.next_recall_at = -inf
        # The server's Retry-After asked for no request before this time.
        self.throttled_until = -inf
        self._heard_at = -inf
        self._watched_version = 0
        self._behind_since = inf

    def watch_changed(self, watching: bool) -> None:
        self.watching, self._watched_version, self._behind_since = watching, 0, inf

    def watched(self, version: int, newest: int) -> None:
        self._watched_version = version
        if version >= newest:
            self._behind_since = inf

    def news(self, now: float, version: int) -> None:
        self._heard_at, self.next_write_at, self.next_recall_at = now, -inf, -inf
        if self.watching and version > self._watched_version:
            self._behind_since = min(self._behind_since, now)

    def answered(self, asked_at: float) -> None:
        self.asked_at = max(self.asked_at, asked_at)

    @property
    def stalled_at(self) -> float:
        """When the watch has had long enough to deliver what a reply already showed."""
        return self._behind_since + max(self._timings.retry, 1)

    def next_read_at(self, renewing: bool) -> float:
        return max(self._read_wanted_at(renewing), self.throttled_until)

    def _read_wanted_at(self, renewing: bool) -> float:
        if self.must_read:
            return -inf
        if not self.watching and not renewing:
            return self.asked_at + self._timings.retry
        # Missed renewals mean a dead leader or a stalled watch, and only a read can tell which.
        quiet = max(self.asked_at, self._heard_at) + 2.5 * self._timings.retry
        # The slow read also keeps a connection open for the moment of takeover.
        return min(quiet, self.asked_at + 2 * self._timings.lease)
