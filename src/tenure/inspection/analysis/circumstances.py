"""What some losses share, whether they were planned, and whether leadership has recovered."""

from collections.abc import Sequence
from dataclasses import dataclass

from tenure.inspection.analysis.losses import Loss
from tenure.inspection.analysis.summary import State
from tenure.inspection.clues import OUTAGE, RootCause
from tenure.inspection.evidence import Change, What


@dataclass
class Circumstances:
    """Each is None where the evidence does not say."""

    node: str | None = None
    planned: str | None = None
    recovered: bool | None = None

    def __str__(self) -> str:
        outcomes = {True: "Leadership has recovered.", False: "Leadership has not recovered."}
        sentences = (
            self.node and f"All of the losers ran on {self.node}.",
            self.planned and f"This happened during {self.planned}.",
            self.recovered is not None and outcomes[self.recovered],
        )
        return " ".join(each for each in sentences if each)


def circumstances(losses: Sequence[Loss], cause: RootCause, changes: list[Change]) -> Circumstances:
    nodes = {loss.trouble.node or loss.event.host for loss in losses}
    start, end = losses[0].trouble.span
    # Several roll-outs can be under way, and only that of the part at fault is of interest.
    concerned = (each for each in changes if cause in (each.causes or OUTAGE))
    during = (each.what for each in concerned if each.start <= end and start <= each.end)
    # One loser of many may have no lock in the evidence, and that says nothing against the others.
    outcomes = [each for each in map(_recovered, losses) if each is not None]
    return Circumstances(
        nodes.pop() if len(nodes) == 1 < len(losses) else None,
        " and ".join(dict.fromkeys(during)) or None,
        all(outcomes) if outcomes else None,
    )


def _recovered(loss: Loss) -> bool | None:
    election, lost_at = loss.election, loss.event.end
    if election.state is State.EXPIRED:
        return False
    led = [e.end for e in election.events if e.what in (What.ACQUIRED, What.RENEWED)]
    led += [lock.renewed for lock in election.locks if lock.holder and lock.renewed]
    return True if loss.event.time and max(led, default=0) > lost_at else None
