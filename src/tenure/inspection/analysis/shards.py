"""Seeing a sharded manager's Leases as one election."""

from tenure.election.core.layout import BUCKET
from tenure.inspection.analysis.summary import Election, State
from tenure.inspection.evidence import Evidence


def link_buckets(found: list[Election], evidence: Evidence) -> None:
    """Give each sharded election its buckets. Those of an earlier layout only get their `whole`."""
    by_lock = {(election.namespace, election.name): election for election in found}
    for election in found:
        match = BUCKET.fullmatch(election.name)
        if match and (whole := by_lock.get((election.namespace, match[1]))) and whole.locks:
            election.whole = whole
            if int(match[2]) < whole.shards > 1:
                whole.buckets[int(match[2])] = election
    for election in (each for each in found if each.shards > 1):
        listed = bool(evidence.listed & {("Lease", None), ("Lease", election.namespace)})
        complete = listed or len(election.buckets) == election.shards
        if not complete:
            election.notes.append("some buckets are unknown; collect all the namespace's Leases")
        _sum_up(election, complete=complete)


def _sum_up(election: Election, *, complete: bool) -> None:
    for index in range(election.shards):
        bucket = election.buckets.get(index)
        if bucket and bucket.holder and bucket.state in (State.ACTIVE, State.UNKNOWN):
            election.shares.setdefault(bucket.holder, []).append(index)
        elif bucket or complete:
            election.unowned.append(index)
    if (first := election.buckets.get(0)) and 0 not in election.unowned:
        election.pod, election.pod_name, election.node = first.pod, first.pod_name, first.node
    states = {bucket.state for bucket in election.buckets.values()}
    idle = complete and not election.shares
    if idle and (election.state is State.ACTIVE or states == {State.RELEASED}):
        # Nobody releases the lock itself, so only the buckets show that every replica has stopped.
        election.state = State.EXPIRED if State.EXPIRED in states else State.RELEASED
    elif election.shares and election.unowned:
        election.notes.append(f"nobody holds the buckets {', '.join(map(str, election.unowned))}")
