"""The two sides of a term: the work that it runs, and the candidacy that grants it."""

from dataclasses import dataclass
from typing import Protocol

from tenure.election.core.notes import Notes
from tenure.election.settings import Settings


class Work(Protocol):
    """What runs during a term. Each method returns at once, and none calls the candidate."""

    def begin(self, token: int, deadline: float) -> None: ...

    def extend(self, deadline: float) -> None: ...

    def drain(self, successor: str) -> None:
        """Stop in good order. The term holds until then."""

    def end(self, reason: str) -> None:
        """Stop now. The term is over."""


@dataclass(frozen=True)
class ReplicaStatus:
    """What a replica's endpoints report: who leads, and this replica's term and health."""

    leader: str | None
    # None unless this replica leads.
    token: int | None
    remaining: float
    ready: bool = True
    healthy: bool = True
    deputies: tuple[str, ...] = ()


class Reporting(Protocol):
    """What the HTTP endpoints need from a replica."""

    settings: Settings

    def replica_status(self) -> ReplicaStatus: ...


class Candidate(Reporting, Protocol):
    """What grants terms to a `Work`: a `Campaign`, or `Solo` when leader election is off."""

    notes: Notes

    async def run(self) -> None: ...

    def stop(self) -> None: ...

    def work_stopped(self, *, stop: bool = False) -> None: ...

    def abandon(self, reason: str) -> None: ...

    def decline(self) -> None:
        """Go on with the term, although its work was asked to drain."""

    def set_eligible(self, eligible: bool) -> None:
        """An ineligible replica follows the lock, but neither campaigns nor accepts a handover.

        A running term is renewed until its work has stopped, and then the lock is released.
        """

    def warn(self, reason: str, message: str) -> None:
        """Post a Warning event on the lock."""
