"""Many locks that are lost together, which is one incident with one cause."""

from collections import Counter
from dataclasses import dataclass, replace
from math import inf

from tenure.inspection.analysis.causes import Verdict
from tenure.inspection.analysis.losses import Loss
from tenure.inspection.clues import OUTAGE, RootCause

# Renew deadlines run from 10 s to nearly 2 minutes, so a loss may come this long into an outage.
NEXT_WAVE = 120
LOCKS = 3
# Two locks make an incident only if they are lost within this many seconds.
AT_ONCE = 15
# One replica's own fault does not explain the losses of others.
PRIVATE = (
    *(RootCause.FORBIDDEN, RootCause.CLIENT_THROTTLED, RootCause.LOCK_STOLEN),
    *(RootCause.NAMESPACE_TERMINATING, RootCause.UNAUTHORIZED, RootCause.WEBHOOK),
)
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
    dated = [each for each in losses if each.event.time]
    known = [each.trouble.span for each in dated if each.trouble.duration]

    def began(loss: Loss) -> float:
        """When the outage must have begun. A lease of unknown length goes with those beside it."""
        start, end = loss.trouble.span
        placed = loss.trouble.duration or any(first <= end <= last for first, last in known)
        return start if placed else end - NEXT_WAVE

    waves: list[list[Loss]] = []
    lasted_until = -inf
    for start, loss in sorted(((began(each), each) for each in dated), key=lambda pair: pair[0]):
        if start > lasted_until:
            waves.append([])
        waves[-1].append(loss)
        lasted_until = max(lasted_until, loss.event.end)
    waves = [sorted(wave, key=lambda each: each.event.end) for wave in waves]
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
    ((member, _),) = Counter(loss.verdict.member for loss in showing).most_common(1)
    incident = Incident(members, Verdict(cause, list({id(f): f for f in proof}.values()), member))
    (start, end), locks = incident.span, len(incident.locks)
    return incident if locks >= LOCKS or (locks > 1 and end - start <= AT_ONCE) else None


def share_causes(found: list[Incident]) -> None:
    """Give each loss that shows no cause by itself the verdict on its incident."""
    for incident in found:
        for loss in incident.losses:
            if loss.verdict.cause is RootCause.UNKNOWN is not incident.verdict.cause:
                loss.verdict = replace(
                    incident.verdict, proof=[*incident.verdict.proof, loss.event]
                )
