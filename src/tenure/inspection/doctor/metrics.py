"""Rules on the replicas' own `leader_election_master_status` metric."""

from collections.abc import Iterator

from tenure.inspection.analysis.gauges import leading_gauges
from tenure.inspection.analysis.quotes import cite
from tenure.inspection.analysis.summary import State
from tenure.inspection.doctor.candidates import Contest
from tenure.inspection.doctor.case import Case
from tenure.inspection.doctor.finding import Finding, fix, kubectl
from tenure.inspection.evidence import Gauge, Lock

# A new leader shows in the metrics only after its next scrape.
SCRAPE_LAG = 120


def two_leaders(case: Case) -> Iterator[Finding]:
    for election in case.elections:
        leaders = leading_gauges(election)
        if len(leaders) > 1:
            yield Finding(
                "two-leaders",
                election.lock,
                f"By their metrics, {len(leaders)} replicas lead at once.",
                _readings(leaders),
                fix(
                    "Scrapes either side of a handover look like this, so read them again. If it "
                    "lasts, stop each replica that the lock does not name, and give them all the "
                    "same lock kind, namespace and name."
                ),
            )


def wrong_leader(case: Case) -> Iterator[Finding]:
    for election in case.elections:
        gauge, record = election.wrong_leader, election.record
        if gauge and record and _settled(record):
            replica = gauge.pod or gauge.instance or gauge.source.name
            held = cite(f"{record.kind}: held by {record.holder}", record.source.name)
            yield Finding(
                "wrong-leader",
                election.lock,
                f"By its metrics {replica} leads, but the lock names {record.holder}.",
                [held, *_readings({replica: gauge})],
                fix(
                    "Read the lock and the metrics again, together. If they still differ, stop "
                    "that replica, and check its lock's kind, namespace and name."
                ),
            )


def _settled(record: Lock) -> bool:
    return record.source.time - (record.acquired or 0) > SCRAPE_LAG


def no_leader(case: Case) -> Iterator[Finding]:
    for contest in case.contests:
        election = contest.election
        replicas = {g.pod or g.instance or g.source.name: g for g in election.gauges}
        if replicas and not leading_gauges(election) and _conclusive(contest, set(replicas)):
            logs = [
                kubectl(gauge.namespace, "logs", gauge.pod, "--all-containers", "--tail=50")
                for gauge in replicas.values()
                if gauge.pod
            ]
            yield Finding(
                "no-leader",
                election.lock,
                "By their metrics, none of the replicas leads.",
                _readings(replicas),
                fix("Check that every replica is scraped, then read their logs.", *logs[:1]),
            )


def _conclusive(contest: Contest, scraped: set[str]) -> bool:
    """Whether a leader, if there were any, would be among the scraped replicas."""
    election, record = contest.election, contest.election.record
    if record and election.state is State.ACTIVE:
        holder = election.pod_name or (election.holder or "").partition("_")[0]
        return _settled(record) and holder in scraped
    if pods := {candidate.pod.name for candidate in contest.candidates}:
        return pods <= scraped or len(scraped) >= max(len(pods), 2)
    return len(scraped) > 1


def _readings(gauges: dict[str, Gauge]) -> list[str]:
    return [
        cite(f"{replica}: leader_election_master_status is {gauge.leading:d}", gauge.source.name)
        for replica, gauge in gauges.items()
    ]
