"""Many locks that are lost together, which is one incident with one cause."""

from collections import Counter
from dataclasses import dataclass

from tenure.inspection.analysis.causes import Verdict
from tenure.inspection.analysis.losses import Loss
from tenure.inspection.clues import RootCause

# Renew deadlines run from 10 s to nearly 2 minutes, so one outage takes its locks in waves.
NEXT_WAVE = 120
LOCKS = 3
# Two locks make an incident only if they are lost within this many seconds.
AT_ONCE = 15
# One replica's own fault does not explain the losses of others.
PRIVATE = (
    *(RootCause.FORBIDDEN, RootCause.CLIENT_THROTTLED, RootCause.LOCK_STOLEN),
    *(RootCause.NAMESPACE_TERMINATING, RootCause.UNAUTHORIZED, RootCause.WEBHOOK),
)
# One outage looks like any of these, depending on the node from which it is seen.
OUTAGE = {
    *(RootCause.API_UNREACHABLE, RootCause.API_OVERLOADED, RootCause.ETCD_SLOW),
    *(RootCause.PROCESS_STALLED, RootCause.UNKNOWN),
}
# The share of the losses that must show a cause before it is given to those that show none.
CONVINCING = 0.25


@dataclass
class Incident:
    """Losses of several locks, oldest first, and the cause that they share."""

    losses: list[Loss]
    verdict: Verdict

    @property
    def locks(self) -> list[str]:
        return list(dict.fromkeys(loss.election.lock for loss in self.losses))

    @property
    def span(self) -> tuple[float, float]:
        return self.losses[0].event.end, self.losses[-1].event.end


def incidents(losses: list[Loss]) -> list[Incident]:
    """Return the incidents, largest first."""
    waves: list[list[Loss]] = []
    for loss in sorted(
        (each for each in losses if each.event.time), key=lambda each: each.event.end
    ):
        if not waves or loss.event.end - waves[-1][-1].event.end > NEXT_WAVE:
            waves.append([])
        waves[-1].append(loss)
    found = filter(None, map(_incident, waves))
    return sorted(found, key=lambda incident: -len(incident.locks))


def _incident(losses: list[Loss]) -> Incident | None:
    votes = Counter(loss.verdict.cause for loss in losses)
    unexplained = votes.pop(RootCause.UNKNOWN, 0)
    cause, count = next(iter(votes.most_common(1)), (RootCause.UNKNOWN, 0))
    if count < CONVINCING * (count + unexplained) or (cause in PRIVATE and count < 2):
        cause = RootCause.UNKNOWN
    fitting = (
        OUTAGE if cause in OUTAGE else {cause, cause if cause in PRIVATE else RootCause.UNKNOWN}
    )
    members = [loss for loss in losses if loss.verdict.cause in fitting]
    showing = [loss for loss in members if loss.verdict.cause is cause]
    if not showing:
        return None
    # The best evidence is a line that names the cause, and then a second lock's.
    showing.sort(key=lambda loss: -len(loss.verdict.proof))
    proof = [fact for loss in showing[:2] for fact in loss.verdict.proof]
    incident = Incident(members, Verdict(cause, list({id(fact): fact for fact in proof}.values())))
    (start, end), locks = incident.span, len(incident.locks)
    return incident if locks >= LOCKS or (locks > 1 and end - start <= AT_ONCE) else None


def share_causes(found: list[Incident]) -> None:
    """Give each loss that shows no cause by itself the verdict on its incident."""
    for incident in found:
        for loss in incident.losses:
            if loss.verdict.cause is RootCause.UNKNOWN is not incident.verdict.cause:
                loss.verdict = Verdict(
                    incident.verdict.cause, [*incident.verdict.proof, loss.event]
                )
