"""Where the replicas' logs contradict the record, or one another."""

from math import inf

from tenure.inspection.analysis.from_logs import NO_ZONE, ends_a_term
from tenure.inspection.analysis.places import names_pod
from tenure.inspection.analysis.summary import ROUNDING, USUAL_LEASE, Election, State
from tenure.inspection.evidence import WIDEST_ZONE, ElectionEvent, What

# Logs are collected in turn, so a rival's log may end this many seconds sooner.
STILL_RENEWING = 150
LEADING = (What.ACQUIRED, What.RENEWED)


def split_by_logs(election: Election) -> None:
    """Mark the election as split if two replicas logged renewals side by side.

    The overlap must be longer than clocks can differ, and must last until the evidence ends.
    """
    reports = _own_reports(election)
    if not reports or election.state is State.SPLIT:
        return
    last = reports[-1]
    latest = {event.pod or event.holder: event for event in reports}
    rivals = [run for run in latest.values() if _side_by_side(run, last)]
    renewed = max((lock.renew_time or -inf for lock in election.locks), default=-inf)
    if not rivals or renewed > last.end + STILL_RENEWING:
        return
    election.renewing = runs = [*rivals, last]
    election.state, election.record = State.SPLIT, None
    election.holder = election.acquire_time = None
    election.rivals = [(run.pod or run.holder or "", "logs") for run in runs]
    election.credit_holder(runs)


def _side_by_side(run: ElectionEvent, last: ElectionEvent) -> bool:
    one, other = (run.pod, last.pod) if run.pod and last.pod else (run.holder, last.holder)
    return (
        run.what is last.what is What.RENEWED
        and bool(one and other and one != other)
        and run.end - max(run.time or inf, last.time or inf) > USUAL_LEASE
        and last.end - run.end <= STILL_RENEWING
    )


def doubt_a_stopped_holder(election: Election) -> None:
    """Mark the state unknown if the holder logged a stop after its last renewal.

    A holder that gives up leaves the record as it was, so the record alone still looks active.
    """
    record, holder = election.record, election.holder
    if election.state not in (State.ACTIVE, State.UNKNOWN):
        return
    if not record or not record.renew_time or not holder:
        return
    reports, begun = _own_reports(election), record.acquire_time or -inf
    # A log that shows the record's acquisition is the holder's, and its clock matches the record.
    in_step = {
        (event.source, event.pod)
        for event in reports
        if event.what is What.ACQUIRED and abs(event.end - begun) <= ROUNDING
    }

    def is_holders(event: ElectionEvent) -> bool:
        if event.holder:
            return event.holder == holder
        if event.pod:
            return event.pod == election.pod_name or names_pod(holder, event.pod)
        return (event.source, None) in in_step

    stop = next(filter(is_holders, reversed(reports)), None)
    if not stop or not ends_a_term(stop) or stop.end <= max(record.renew_time, begun + ROUNDING):
        return
    note = f"by {stop.source.name}, its holder stopped leading after its last renewal"
    sure = stop.zone_known or (stop.source, stop.pod) in in_step
    if sure or stop.end > record.renew_time + WIDEST_ZONE:
        election.state = State.UNKNOWN
        election.notes.append(note)
    else:
        election.notes.append(f"{note}, {NO_ZONE}")


def _own_reports(election: Election) -> list[ElectionEvent]:
    """Return the replicas' dated reports of leading or stopping, oldest first."""
    reports = (e for e in election.events if e.time and (e.what in LEADING or ends_a_term(e)))
    return sorted(reports, key=lambda event: event.end)
