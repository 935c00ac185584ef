"""The rule for leadership that keeps changing hands. A rollout's handovers do not count."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from tenure.inspection.analysis.summary import Election
from tenure.inspection.doctor.case import Case, recent, when
from tenure.inspection.doctor.finding import Finding, cite, fix
from tenure.inspection.evidence import CLEAN_STOP, FORBIDDEN, REFUSED, TIMEOUT, ElectionEvent, What
from tenure.inspection.times import format_span

WINDOW = 3600
TIMES = 3
# A lock's counter includes clean handovers, so the threshold is above any rollout's count.
COUNTED_CHANGES = 10
# A log line and an event can report the same change, up to this many seconds apart.
SAME_MOMENT = 2
SHOWN = 6
ADVICE = {
    FORBIDDEN: "Find what keeps changing the candidates' Role or RoleBinding.",
    REFUSED: (
        "Check the API servers for restarts. To ride them out, lengthen the lease duration, "
        "renew deadline and retry period on every replica, as to 137s, 107s and 26s."
    ),
    TIMEOUT: (
        "Check API server and etcd latency, and CPU throttling of the leader. To ride out stalls, "
        "lengthen the lease duration, renew deadline and retry period on every replica, as to "
        "137s, 107s and 26s."
    ),
}
GENERAL = "Check the replicas for restarts. Their previous logs say why each term ended."


@dataclass
class Takeover:
    """A change of leader: the new leader's acquisition, and whether the old one stopped cleanly."""

    start: ElectionEvent
    after_clean_stop: bool

    @property
    def replica(self) -> str:
        """The new leader's name, without the suffix that a restart changes."""
        holder = self.start.holder or ""
        return holder.rpartition("_")[0] or holder or self.start.pod or self.start.source.name


def flapping(case: Case) -> Iterator[Finding]:
    for election in case.elections:
        events = [each for each in recent(election, WINDOW) if each.time]
        losses, returns = _losses(events), _returns(events)
        advice = GENERAL
        if (count := sum(each.count for each in losses)) >= TIMES:
            summary = f"Leadership was lost {count} times within an hour."
            evidence = [
                cite(
                    f"{when(e)} {e.pod or e.holder or 'the leader'} lost it: {e.cause}",
                    e.source.name,
                )
                for e in losses
            ]
            causes = [each.cause or "" for each in losses]
            advice = ADVICE.get(max(causes, key=causes.count), GENERAL)
        elif len(returns) >= TIMES:
            summary = f"Leadership went back to an earlier leader {len(returns)} times in an hour."
            evidence = [
                cite(f"{when(term.start)} {term.replica} led again", term.start.source.name)
                for term in returns
            ]
        elif evidence := _counted(election):
            summary = "The lock's own counter shows leadership changing hands over and over."
        else:
            continue
        yield Finding("flapping", election.lock, summary, evidence[-SHOWN:], fix(advice))


def _losses(events: list[ElectionEvent]) -> list[ElectionEvent]:
    losses: list[ElectionEvent] = []
    for each in events:
        repeated = losses and each.end - losses[-1].end <= SAME_MOMENT
        if each.what is What.STOPPED and each.cause not in (None, CLEAN_STOP) and not repeated:
            losses.append(each)
    return losses


def _returns(events: list[ElectionEvent]) -> list[Takeover]:
    """Find the takeovers by an earlier leader.

    A rollout moves on to new pods, but a crash or a stall brings the same pods back.
    """
    terms: list[Takeover] = []
    clean = interrupted = False
    for each in events:
        if each.what in (What.STOPPED, What.CAMPAIGNING):
            clean, interrupted = clean or each.cause == CLEAN_STOP, True
        elif each.what is What.ACQUIRED:
            last = terms[-1].start if terms else None
            if last and each.end - last.end <= SAME_MOMENT:
                terms[-1].start = each if each.holder else last
                continue
            # Some electors announce every renewal as an acquisition.
            if not last or interrupted or _replica_of(each) != _replica_of(last):
                terms.append(Takeover(each, clean))
            clean = interrupted = False
    first = {term.replica: term for term in reversed(terms)}
    return [term for term in terms if first[term.replica] is not term and not term.after_clean_stop]


def _replica_of(event: ElectionEvent) -> str:
    return event.holder or event.pod or event.source.name


def _counted(election: Election) -> list[str]:
    """Cite each steep rise of the transition counter between two readings of one object."""
    readings = [k for k in election.locks if k.renew_time and k.transitions is not None]
    readings.sort(key=lambda lock: (lock.kind, lock.renew_time))
    now = max((lock.source.time for lock in readings), default=0)
    lines = []
    for old, new in pairwise(k for k in readings if now - (k.renew_time or 0) <= WINDOW):
        changes = (new.transitions or 0) - (old.transitions or 0)
        if old.kind == new.kind and changes >= COUNTED_CHANGES:
            span = format_span((new.renew_time or 0) - (old.renew_time or 0))
            fact = f"transitions rose from {old.transitions} to {new.transitions} in {span}"
            lines.append(cite(fact, f"{old.source.name}, {new.source.name}"))
    return lines
