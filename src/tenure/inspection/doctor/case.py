"""The input of the doctor's rules."""

from dataclasses import dataclass
from functools import cached_property
from math import inf

from tenure.inspection.analysis.elections import elections
from tenure.inspection.analysis.summary import Election
from tenure.inspection.doctor.candidates import Contest, contests
from tenure.inspection.evidence import ElectionEvent, Evidence
from tenure.inspection.times import format_time


@dataclass
class Case:
    """The evidence, with the elections and candidates that are worked out once for all rules."""

    evidence: Evidence
    # Findings are limited to this namespace. None means every namespace.
    namespace: str | None = None

    @cached_property
    def contests(self) -> list[Contest]:
        found = contests(elections(self.evidence), self.evidence.pods)
        return [each for each in found if self.namespace in (None, each.election.namespace)]

    @property
    def elections(self) -> list[Election]:
        return [contest.election for contest in self.contests]


def recent(election: Election, span: float) -> list[ElectionEvent]:
    """Return the events of the last `span` seconds that the evidence covers, oldest first."""
    # Times without a year can be compared only with one another.
    now = {True: max((lock.source.time for lock in election.locks), default=-inf), False: -inf}
    for each in election.events:
        read = each.source.time if each.year_known else -inf
        now[each.year_known] = max(now[each.year_known], each.end, read)
    found = [e for e in election.events if not e.time or e.end >= now[e.year_known] - span]
    return sorted(found, key=lambda event: event.end)


def when(event: ElectionEvent) -> str:
    time = format_time(event.end // 1) if event.time else None
    return (time if event.year_known else time[5:-1].replace("T", " ")) if time else "undated"
