"""Rules on sharded managers: objects that nobody reconciles, and replicas that are shut out."""

from collections.abc import Iterator

from tenure.election.core.layout import REMINDER, describe_shards
from tenure.inspection.analysis.quotes import cite
from tenure.inspection.analysis.summary import ROUNDING, USUAL_LEASE, Election, State
from tenure.inspection.doctor.case import Case
from tenure.inspection.doctor.finding import Finding, fix, kubectl
from tenure.inspection.times import format_span

# A free bucket is taken within this many seconds of its lease's end.
TAKEOVER = 5


def unowned_bucket(case: Case) -> Iterator[Finding]:
    for contest in case.contests:
        election = contest.election
        if lines := [line for index in election.unowned for line in _neglect(election, index)]:
            logs = [
                kubectl(each.pod.namespace, "logs", each.pod.name, "--all-containers", "--tail=50")
                for each in contest.candidates[:1]
            ]
            yield Finding(
                "unowned-bucket",
                election.lock,
                f"Nobody reconciles the objects in {len(lines)} of its {election.shards} buckets.",
                lines,
                fix("Check that the replicas may write these Leases, and read their logs.", *logs),
            )


def _neglect(election: Election, index: int) -> Iterator[str]:
    """Cite a bucket that has stayed free while replicas went on renewing the lock."""
    if not (gate := election.record) or not gate.renewed:
        return
    record = bucket.record if (bucket := election.buckets.get(index)) else None
    since = max(gate.acquired or 0, (record and record.renewed) or 0)
    if (idle := gate.renewed - since) > (gate.duration or USUAL_LEASE) + TAKEOVER:
        fact = f"has not been renewed for {format_span(idle)}" if record else "has no Lease"
        yield cite(f"bucket {index} {fact}", (record or gate).source.name)


def waiting_for_layout(case: Case) -> Iterator[Finding]:
    for election in case.elections:
        if election.state is not State.ACTIVE or not election.record:
            continue
        ruling, lines = describe_shards(election.shards), {}
        for each in case.evidence.waiting:
            current = election.record.source.time - each.time <= REMINDER + 60
            current &= each.time >= (election.record.acquired or 0) - ROUNDING
            here = (each.namespace, each.name) == (election.namespace, election.name)
            if here and current and each.shards != ruling and _runs(case, election, each.holder):
                lines[each.holder] = cite(f"{each.holder} has {each.shards}", each.source.name)
        if lines:
            yield Finding(
                "waiting-for-layout",
                election.lock,
                f"The working replicas have {ruling}, so those with other --shards stand by.",
                list(lines.values()),
                fix("Finish the rollout, or give every replica the same --shards."),
            )


def _runs(case: Case, election: Election, holder: str) -> bool:
    """A replica whose pod is missing has stopped, if the working replicas' pods can be found."""
    pod = case.places.find(holder, election.namespace, election.name).pod
    return not (pod.finished or pod.deleting) if pod else not election.pod
