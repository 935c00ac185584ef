"""What logs and events add to an election's record, or show where there is no record."""

from dataclasses import dataclass
from math import inf

from tenure.inspection.analysis.places import names_pod
from tenure.inspection.analysis.summary import ROUNDING, Election, State, kind_of
from tenure.inspection.evidence import WIDEST_ZONE, ElectionEvent, What

# A log line, an event and the record may date one acquisition this many seconds apart.
SAME_MOMENT = 5
NO_ZONE = "but its times have no zone; collect it with --timestamps"


@dataclass
class LastLoggedTerm:
    """The last term that logs and events show, with its holder and start where known."""

    # The events that show the term, oldest first. The list is never empty.
    signs: list[ElectionEvent]
    holder: str | None
    begun: float | None = None

    @property
    def own(self) -> list[ElectionEvent]:
        return [sign for sign in self.signs if sign.what is not What.SEEN_LEADING]


def from_events(election: Election) -> None:
    """Name the leader from logs and events, if there is no record or the record is older."""
    events = sorted(election.events, key=lambda event: event.end)
    if not election.kind and (kinds := {event.kind for event in events if event.kind}):
        election.kind = kind_of(kinds)
    term, record = _last_term(events), election.record
    if not term or election.state is State.SPLIT:
        if not (election.locks or election.gauges or election.rivals):
            election.notes.append(
                "no leader is named; collect the other replicas' logs or the lock"
            )
        return
    last = term.signs[-1]
    own = next((sign for sign in reversed(term.own) if sign.pod), None)
    who = term.holder or (own and own.pod) or f"the writer of {last.source.name}"
    if record and record.holder is not None:
        apart = abs((term.begun or inf) - (record.acquire_time or 0))
        same = term.holder == record.holder if term.holder else apart <= SAME_MOMENT
        renewed = (record.renew_time or record.acquire_time or inf) + max(record.lag or 0, 0)
        later = last.year_known and (term.begun or -inf) > renewed + ROUNDING
        if same or record.source.read_at or not later:
            if own and record.holder and same:
                election.pod_name, election.sources["pod"] = own.pod, own.source.name
            return
        if not any(sign.zone_known or sign.start > renewed + WIDEST_ZONE for sign in term.signs):
            if not (own and own.pod and names_pod(record.holder, own.pod)):
                election.notes.append(f"by {last.source.name}, {who} took over, {NO_ZONE}")
            return
        election.notes.append(f"{record.source.name} is older than the last change of leader")
    election.record, election.state = None, State.UNKNOWN
    election.holder = election.acquire_time = None
    election.sources["holder"] = next((s for s in term.signs if s.holder), last).source.name
    if _stop_of(term, events):
        election.notes.append(f"its last known leader, {who}, has stopped")
        return
    election.holder, election.acquire_time = term.holder, term.begun if last.year_known else None
    if own:
        election.pod_name, election.sources["pod"] = own.pod, own.source.name
    elif not term.holder:
        election.notes.append(f"its last known leader is {who}")


def ends_a_term(event: ElectionEvent) -> bool:
    """Whether the event shows that its writer's term is over.

    Joined logs hold the standbys' first lines too, so a new campaign counts only if its pod is
    known.
    """
    return event.what is What.STOPPED or (event.afresh and bool(event.pod))


def _same_writer(one: ElectionEvent, other: ElectionEvent) -> bool:
    return one.source is other.source and one.pod == other.pod


def _last_term(events: list[ElectionEvent]) -> LastLoggedTerm | None:
    seen = [event for event in events if event.what is What.SEEN_LEADING]
    term = _last_own_term(events)
    if not term:
        return LastLoggedTerm(seen[-1:], seen[-1].holder) if seen else None
    # A standby names the old leader for a moment longer, so only later sightings count.
    since = term.begun or term.signs[0].start
    seen = [
        sighting
        for sighting in seen
        if sighting.start > since or sighting.end > since + SAME_MOMENT
    ]
    if not seen:
        return term
    if not term.holder:
        # A sighting names this term's holder only if another replica made it during the term.
        first = min(seen, key=lambda sighting: sighting.start)
        stop = _stop_of(term, events)
        during = not stop or first.start <= stop.start
        if during and not _same_writer(first, term.signs[-1]):
            term.holder = first.holder
    if seen[-1].holder != term.holder and seen[-1].end > term.signs[-1].end:
        return LastLoggedTerm(seen[-1:], seen[-1].holder)
    term.signs += [sighting for sighting in seen if sighting.holder == term.holder]
    return term


def _last_own_term(events: list[ElectionEvent]) -> LastLoggedTerm | None:
    """Build the last term from the leader's own reports.

    Several lines report one acquisition, and the holder and the pod may each be in a different
    line.
    """
    signs = [event for event in events if event.what in (What.ACQUIRED, What.RENEWED)]
    if not signs:
        return None
    last = signs[-1]
    signs = [sign for sign in signs if not (sign.pod and last.pod) or sign.pod == last.pod]
    begun = max((sign.start for sign in signs if sign.what is What.ACQUIRED), default=-inf)
    earlier = [e for e in events if e.what is What.STOPPED and e.start < begun]
    signs = [sign for sign in signs if sign.end >= begun - SAME_MOMENT]
    # The previous term can be shorter than SAME_MOMENT, so drop signs that a stop has ended.
    signs = [
        sign
        for sign in signs
        if not any(_ends(stop, sign) and stop.start >= sign.end for stop in earlier)
    ]
    holder = next((sign.holder for sign in reversed(signs) if sign.holder), None)
    signs = [sign for sign in signs if sign.holder in (None, holder)]
    times = [sign.time for sign in signs if sign.what is What.ACQUIRED and sign.time]
    return LastLoggedTerm(signs, holder, max(times, default=None))


def _ends(stop: ElectionEvent, sign: ElectionEvent) -> bool:
    return stop.holder == sign.holder if stop.holder and sign.holder else _same_writer(stop, sign)


def _stop_of(term: LastLoggedTerm, events: list[ElectionEvent]) -> ElectionEvent | None:
    """Find the event that ended `term`.

    Standbys name a leader until its lease runs out, so their later sightings do not undo a stop.
    """
    signs = term.own or term.signs
    # Pasted lines may have no time, so later events are found by position.
    position = next(i for i, event in enumerate(events) if event is signs[-1])
    after = events[position + 1 :]
    if not term.own:
        after = [event for event in events if event.start > signs[-1].start]
    for stop in filter(ends_a_term, after):
        if stop.afresh:
            ours = any(stop.pod == sign.pod for sign in term.own)
        elif stop.holder and term.holder:
            ours = stop.holder == term.holder
        else:
            ours = any(_same_writer(stop, sign) for sign in term.own)
        if ours:
            return stop
    return None
