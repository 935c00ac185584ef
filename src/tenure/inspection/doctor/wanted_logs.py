"""Choosing the logs to fetch from a cluster. `sources/live/logs.py` fetches them."""

from tenure.inspection.analysis.losses import WINDOW
from tenure.inspection.analysis.summary import State
from tenure.inspection.clues import RootCause
from tenure.inspection.doctor.case import Case
from tenure.inspection.sources.live.logs import Wanted

NEIGHBOURS = ("etcd", "kube-apiserver")
MOST_NEIGHBOURS = 12
BEFORE = 180


def of_candidates(case: Case) -> list[Wanted]:
    """Return the logs of the containers that have run, the most telling first."""
    ranks: dict[tuple[str, str, str, bool], tuple[int, Wanted]] = {}
    seen: set[tuple[int, bool]] = set()
    for contest in case.contests:
        election, record = contest.election, contest.election.record
        young = record and record.source.time - (record.acquired or 0) <= WINDOW
        calm = election.state is State.ACTIVE and not young
        if (id(contest.candidates), calm) in seen:
            continue
        seen.add((id(contest.candidates), calm))
        for candidate in contest.candidates:
            pod = candidate.pod
            for each in (
                e for e in pod.exits if e.restarts or candidate.container in (None, e.container)
            ):
                fresh = pod.source.time - (each.finished or 0) <= WINDOW
                for previous in (False, True) if each.restarts else (False,):
                    key = pod.namespace, pod.name, each.container, previous
                    rank = 0 if fresh else 1 + calm + previous
                    if key not in ranks or rank < ranks[key][0]:
                        ranks[key] = rank, Wanted(pod, each.container, previous)
    return [wanted for _, wanted in sorted(ranks.values(), key=lambda pair: pair[0])]


def of_neighbours(case: Case) -> list[Wanted]:
    """Return etcd's and the API servers' logs, from just before the last unexplained loss."""
    open_causes = (RootCause.UNKNOWN, RootCause.UNAUTHORIZED, RootCause.ETCD_SLOW)
    times = [
        loss.event.end
        for losses in case.losses.values()
        for loss in losses
        if loss.verdict.cause in open_causes and loss.event.time and case.is_recent(loss.event)
    ]
    return [
        Wanted(pod, each.container, (each.finished or 0) > max(times), max(times) - BEFORE)
        for pod in (case.places.pods.values() if times else ())
        for each in pod.exits
        if each.container in NEIGHBOURS and pod.host_network
    ][:MOST_NEIGHBOURS]
