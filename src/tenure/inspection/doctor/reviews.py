"""Choosing the access reviews to send. `sources/live/access.py` sends them."""

from collections.abc import Iterator

from tenure.election.lock.formats import KINDS
from tenure.inspection.analysis.summary import State
from tenure.inspection.doctor.candidates import Candidate, Contest
from tenure.inspection.doctor.case import Case
from tenure.inspection.evidence import Access

# Replicas share their account, so a few of them stand for a large workload.
MOST_CANDIDATES = 10


def questions(case: Case) -> set[Access]:
    return {access for contest in case.contests for _, access in needs(case, contest)}


def needs(case: Case, contest: Contest) -> Iterator[tuple[Candidate, Access]]:
    """Yield the rights that each candidate needs, except those that renewals already prove."""
    election = contest.election
    existing = {lock.kind for lock in election.locks}
    complete = not any(gap.hides_elections for gap in case.evidence.gaps)
    for candidate in contest.candidates[:MOST_CANDIDATES]:
        if not (candidate.user and election.namespace) or candidate.flags.elects is False:
            continue
        for resource in _resources(contest, candidate):
            if is_renewing(contest, candidate.user, resource):
                continue
            create = ["create"] if complete and resource not in existing else []
            for verb in ("get", *create, "update"):
                # RBAC sees no name on a POST. Tenure creates its Lease with a PUT.
                by_put = candidate.flags.program == "tenure" and resource == "leases"
                name = election.name if verb != "create" or by_put else ""
                yield candidate, Access(candidate.user, verb, resource, election.namespace, name)


def _resources(contest: Contest, candidate: Candidate) -> list[str]:
    if kind := candidate.flags.kind:
        return [each.resource.plural for each in KINDS.get(kind, ())]
    # Beside a leader on a dual lock, a standby may have moved on to the Lease alone.
    objects = KINDS.get(contest.election.kind or "leases", ())
    return [each.resource.plural for each in objects[-1:]]


def is_renewing(contest: Contest, user: str | None, resource: str) -> bool:
    """Whether `user` is renewing the lock now.

    If so, the user's pods either have the right, or use credentials that their flags do not show.
    """
    election, leader = contest.election, contest.leader
    working = election.state is State.ACTIVE and resource in (election.kind or "")
    return bool(working and user and leader and leader.user == user)
