"""The input of the doctor's rules."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from math import inf

from tenure.inspection.analysis.elections import elections
from tenure.inspection.analysis.incidents import Incident, incidents, share_causes
from tenure.inspection.analysis.losses import WINDOW, Loss, Losses, unnamed_elections
from tenure.inspection.analysis.places import Places
from tenure.inspection.analysis.summary import Election
from tenure.inspection.doctor.candidates import Contest, contests
from tenure.inspection.evidence import ElectionEvent, Evidence
from tenure.inspection.sources.logs.years import in_year

# The slowest usual electors try again within this many seconds.
NEXT_TRY = 180


@dataclass
class Case:
    """The evidence, with the elections and candidates that are worked out once for all rules."""

    evidence: Evidence
    # Findings are limited to this namespace. None means every namespace.
    namespace: str | None = None
    # The minor release of Kubernetes to upgrade to, or 0.
    target: int = 0
    # The time to judge, in place of the last hour. A negative one counts back from the end.
    since: float | None = None
    until: float | None = None

    @cached_property
    def window(self) -> tuple[float, float] | None:
        if self.since is None and self.until is None:
            return None
        end = max([0, *self._newest.values(), *(each.end for each in self.evidence.lines)])
        since, until = (t and (t if t > 0 else end + t) for t in (self.since, self.until))
        return max(since or (until or end) - WINDOW, 0), until or inf

    @cached_property
    def contests(self) -> list[Contest]:
        found = contests(elections(self.evidence), self.evidence.pods)
        return [each for each in found if self.namespace in (None, each.election.namespace)]

    @property
    def elections(self) -> list[Election]:
        return [contest.election for contest in self.contests]

    @cached_property
    def troubled(self) -> list[Election]:
        """The elections, and a stand-in for each lock that a log has lost but not named."""
        return [*self.elections, *([] if self.namespace else unnamed_elections(self.evidence))]

    @cached_property
    def places(self) -> Places:
        return Places(self.evidence)

    @cached_property
    def finder(self) -> Losses:
        return Losses(self.evidence)

    @cached_property
    def losses(self) -> dict[str, list[Loss]]:
        return {election.lock: self.finder.of(election) for election in self.troubled}

    @cached_property
    def incidents(self) -> list[Incident]:
        """The incidents that went on until near the end of the evidence."""
        found = incidents([loss for losses in self.losses.values() for loss in losses])
        share_causes(found)
        return [each for each in found if self.is_recent(each.losses[-1].event)]

    def is_recent(self, event: ElectionEvent, span: float = WINDOW) -> bool:
        """Whether `event` is near the end of its evidence.

        A log that a user chose is judged by its own end. A bundle or a cluster has old logs too.
        """
        if self.window and event.time:
            time, near = event.end, datetime.fromtimestamp(self.window[0], UTC).year
            time = time if event.year_known else in_year(datetime.fromtimestamp(time, UTC), near)
            return self.window[0] <= time and time - (event.end - event.start) <= self.window[1]
        source, end = event.source, self.finder.around.log_end(event.source)
        taken = source.read_at or source.capture.started_at
        if not taken and end is None:
            taken = self._newest.get(event.name)
        elif not taken and source.bundled:
            taken = source.capture.newest
        return not event.time or max(taken or -inf, end or -inf) - event.end <= span

    def is_current(self, error: ElectionEvent, span: float) -> bool:
        """Whether an error may still be happening. A replica that fails logs every try."""
        end = self.finder.around.log_end(error.source) or -inf
        return self.is_recent(error, span) and not end - error.end > NEXT_TRY

    @cached_property
    def _newest(self) -> dict[str, float]:
        newest = {lock.name: lock.source.time for lock in self.evidence.locks}
        for event in self.evidence.events:
            newest[event.name] = max(newest.get(event.name, -inf), event.end)
        return newest


def recent(election: Election, span: float) -> list[ElectionEvent]:
    """Return the events of the last `span` seconds that the evidence covers, oldest first."""
    # Times without a year can be compared only with one another.
    now = {True: max((lock.source.time for lock in election.locks), default=-inf), False: -inf}
    for each in election.events:
        read = each.source.time if each.year_known else -inf
        now[each.year_known] = max(now[each.year_known], each.end, read)
    found = [e for e in election.events if not e.time or e.end >= now[e.year_known] - span]
    return sorted(found, key=lambda event: event.end)
