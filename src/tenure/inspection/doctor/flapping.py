"""The rule for leadership that keeps changing hands with no logged loss. Rollouts do not count."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import inf

from tenure.inspection.analysis.losses import WINDOW
from tenure.inspection.analysis.quotes import cite, when
from tenure.inspection.analysis.summary import Election
from tenure.inspection.clues import Hint, RootCause
from tenure.inspection.doctor.case import Case, recent
from tenure.inspection.doctor.finding import Finding, fix
from tenure.inspection.evidence import CLEAN_STOP, ElectionEvent, What
from tenure.inspection.times import format_span

TIMES = 3
# A lock's counter includes clean handovers, so the threshold is above any rollout's count.
COUNTED_CHANGES = 10
# A log line and an event can report the same change, up to this many seconds apart.
SAME_MOMENT = 2
SHOWN = 6
# An incident's leaders are back within this many seconds.
RECOVERY = 300
GENERAL = "Check the replicas for restarts. Their previous logs say why each term ended."


@dataclass
class Takeover:
    """A change of leader: the new leader's acquisition, and whether the old one stopped cleanly."""

    start: ElectionEvent
    after_clean_stop: bool
    # The acquisition before it.
    before: ElectionEvent

    @property
    def replica(self) -> str:
        """The new leader's name, without the suffix that a restart changes."""
        holder = self.start.holder or ""
        return holder.rpartition("_")[0] or holder or self.start.pod or self.start.source.name


def flapping(case: Case) -> Iterator[Finding]:
    # A bucket goes back to an earlier holder whenever a replica leaves.
    for election in (each for each in case.elections if not each.whole):
        events = [each for each in recent(election, inf if case.window else WINDOW) if each.time]
        events = [each for each in events if not case.window or case.is_recent(each)]
        if sum(case.is_recent(loss.event) for loss in case.losses[election.lock]) >= TIMES:
            # The rules on lost leases know more.
            continue
        returns = [term for term in _returns(events) if not _is_explained(case, term)]
        if len(returns) >= TIMES:
            summary = f"Leadership went back to an earlier leader {len(returns)} times in an hour."
            evidence = [
                cite(f"{when(term.start)} {term.replica} led again", term.start.source.name)
                for term in returns
            ]
        elif evidence := _counted(election):
            summary = "The lock's own counter shows leadership changing hands over and over."
        else:
            continue
        yield Finding(
            "flapping", election.lock, summary, evidence[-SHOWN:], fix(GENERAL), RootCause.UNKNOWN
        )


def _is_explained(case: Case, term: Takeover) -> bool:
    """Whether it followed an incident, or a rollout's stopping of the last leader's pod."""
    time, before = term.start.end, term.before
    if any(
        start - RECOVERY <= time <= end + RECOVERY
        for start, end in (i.span for i in case.incidents)
    ):
        return True
    signals = case.finder.around.near(Hint.SIGNAL, max(before.end, time - RECOVERY), time)
    place = case.places.find(before.holder or "", before.namespace, before.name)
    pod = before.pod or (place.pod and place.pod.name)
    return bool(pod) and any(clue.pod == pod for clue in signals)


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
                terms.append(Takeover(each, clean, last or each))
            clean = interrupted = False
    first = {term.replica: term for term in reversed(terms)}
    return [term for term in terms if first[term.replica] is not term and not term.after_clean_stop]


def _replica_of(event: ElectionEvent) -> str:
    return event.holder or event.pod or event.source.name


def _counted(election: Election) -> list[str]:
    """Cite each steep rise of the transition counter between two readings of one object."""
    readings = [k for k in election.locks if k.renewed and k.transitions is not None]
    readings.sort(key=lambda lock: (lock.kind, lock.renewed))
    now = max((lock.source.time for lock in readings), default=0)
    lines = []
    for old, new in pairwise(k for k in readings if now - (k.renewed or 0) <= WINDOW):
        changes = (new.transitions or 0) - (old.transitions or 0)
        if old.kind == new.kind and changes >= COUNTED_CHANGES:
            span = format_span((new.renewed or 0) - (old.renewed or 0))
            fact = f"transitions rose from {old.transitions} to {new.transitions} in {span}"
            lines.append(cite(fact, f"{old.source.name}, {new.source.name}"))
    return lines
