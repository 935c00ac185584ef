"""Finding each lost lease, and each run of errors, in an election's events."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from tenure.inspection.analysis.causes import (
    Trouble,
    Verdict,
    is_own,
    judge,
    symptom_of,
)
from tenure.inspection.analysis.health import Surroundings
from tenure.inspection.analysis.places import names_pod
from tenure.inspection.analysis.summary import Election
from tenure.inspection.clues import Hint, RootCause
from tenure.inspection.evidence import CLEAN_STOP, ElectionEvent, Evidence, What

# Errors that are further apart than this had a success between them, which is rarely logged.
UNBROKEN, LONGEST_BREAK = 30, 70
# A program may take this long from its elector's stop to its own last words.
ECHO = 60
SAME_MOMENT = 2
SIGNAL_BEFORE = 30
# How far before the end of the evidence a lost lease is still a finding.
WINDOW = 3600


@dataclass(eq=False)
class Loss:
    """A lease that was lost, or with no `trouble.stop`, one that a replica keeps failing to get."""

    election: Election
    trouble: Trouble
    verdict: Verdict

    @property
    def event(self) -> ElectionEvent:
        return self.trouble.last


def unnamed_elections(evidence: Evidence) -> list[Election]:
    """Make an election for each log that reports a loss but never names its lock."""
    placed = {event.pod for event in evidence.events if event.what is What.STOPPED}
    found: dict[str, Election] = {}
    for event in evidence.unplaced:
        if not (event.pod and event.pod in placed):
            name = f"the lock of {event.pod or event.source.name}"
            found.setdefault(name, Election(None, name)).events.append(event)
    return list(found.values())


class Losses:
    """Finds and judges the losses of any election in one body of evidence."""

    def __init__(self, evidence: Evidence) -> None:
        self.around = Surroundings(evidence)

    def of(self, election: Election) -> list[Loss]:
        """Return the lost leases, oldest first. A log and a status may report the same one."""
        found: list[Loss] = []
        for events in _by_writer(election):
            for trouble in self._stops(election, events):
                verdict = judge(trouble, self.around)
                if verdict.cause is not RootCause.UNKNOWN or not self._was_told_to(trouble):
                    found.append(Loss(election, trouble, verdict))
        distinct: list[Loss] = []
        for loss in sorted(found, key=lambda loss: loss.event.end):
            if not distinct or not loss.event.end - distinct[-1].event.end <= SAME_MOMENT:
                distinct.append(loss)
            elif distinct[-1].verdict.cause is RootCause.UNKNOWN and loss.trouble.errors:
                distinct[-1] = loss
        return distinct

    def still_failing(self, election: Election) -> Iterator[Loss]:
        """Yield each replica whose last words on the lock are errors."""
        for events in _by_writer(election):
            trouble = self._trouble(election, events, len(events), None)
            if trouble.errors and trouble.errors[-1].end >= max(event.end for event in events):
                yield Loss(election, trouble, judge(trouble, self.around))

    def _stops(self, election: Election, events: list[ElectionEvent]) -> Iterator[Trouble]:
        stopped: ElectionEvent | None = None
        for index, event in enumerate(events):
            if event.what in (What.ACQUIRED, What.RENEWED):
                stopped = None
            echo = stopped and not event.start - stopped.start > ECHO
            if event.what is What.STOPPED and not echo:
                trouble = self._trouble(election, events, index, event)
                if event.cause == CLEAN_STOP or (trouble.cancelled and not trouble.errors):
                    stopped = event
                elif event.lost or event.cause or (trouble.errors and not event.holder):
                    stopped = event
                    yield trouble

    def _trouble(
        self, election: Election, events: list[ElectionEvent], end: int, stop: ElectionEvent | None
    ) -> Trouble:
        duration = next((lock.duration for lock in election.locks if lock.duration), None)
        last = stop or events[-1]
        trouble = Trouble([], stop, duration=duration, node=self.around.nodes.get(last.pod or ""))
        longest = min(max(duration or 0, UNBROKEN), LONGEST_BREAK) if stop else LONGEST_BREAK
        since = stop.start if stop else max(event.end for event in events)
        for event in (events[index] for index in reversed(range(end))):
            if event.what in (What.ACQUIRED, What.RENEWED, What.STOPPED):
                trouble.success = None if event.what is What.STOPPED else event
                break
            if event.what is What.SEEN_LEADING and not _is_itself(event):
                trouble.sightings.insert(0, event)
            failed = event.what is What.ERROR and symptom_of(event) is not Hint.RELEASE
            if failed and event.cause == CLEAN_STOP:
                trouble.cancelled |= last.start - event.end <= SAME_MOMENT
            elif failed and not since - event.end > longest:
                trouble.errors.insert(0, event)
                since = min(since, event.start)
        if trouble.success:
            # A run of renewals can go on past an error that began within it.
            trouble.errors = [e for e in trouble.errors if not e.end < trouble.success.end]
        if stop and stop.time and trouble.success:
            trouble.successor = _successor(election, stop, trouble.success)
            trouble.skewed = any(lock.skewed for lock in election.locks)
        return trouble

    def _was_told_to(self, trouble: Trouble) -> bool:
        end = trouble.last.end
        signals = self.around.near(Hint.SIGNAL, end - SIGNAL_BEFORE, end)
        return not trouble.errors and any(is_own(clue, trouble.last) for clue in signals)


def _successor(
    election: Election, stop: ElectionEvent, success: ElectionEvent
) -> ElectionEvent | None:
    """An acquisition between the loser's last `success` and its `stop` that cannot be its own."""
    found = [
        ElectionEvent(k.source, k.namespace, k.name, What.ACQUIRED, k.acquired, k.holder)
        for k in election.locks
        if stop.zone_known and k.holder and (k.renewed or 0) > stop.end + SAME_MOMENT
    ]
    for event in election.events:
        another = event.pod != stop.pod if event.pod else event.source is not stop.source
        if event.what is What.ACQUIRED and another and event.age is None:
            found += [event] * (event.zone_known == stop.zone_known)
    since, until = success.end + SAME_MOMENT, stop.start - SAME_MOMENT
    others = (e for e in found if not (e.holder and stop.pod and names_pod(e.holder, stop.pod)))
    return next((each for each in others if since < each.start < until), None)


def _by_writer(election: Election) -> list[list[ElectionEvent]]:
    writers: dict[object, list[ElectionEvent]] = defaultdict(list)
    for event in sorted(election.events, key=lambda event: event.start):
        writers[event.pod or (event.source, event.host, event.unit)].append(event)
    return list(writers.values())


def _is_itself(sighting: ElectionEvent) -> bool:
    return bool(sighting.pod and sighting.holder and names_pod(sighting.holder, sighting.pod))
