"""The time from a master's freeze until the next object is reconciled."""

import asyncio
import json
import math
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.candidates import CANDIDATES
from benchmarks.peers import LEASE, RENEW, RETRY
from benchmarks.report import duration, median_and_worst, progress, ratio, table
from benchmarks.teams import (
    PATIENCE,
    WORKLOADS,
    Fault,
    Outcome,
    Route,
    Team,
    freeze,
    save_logs,
    three_masters,
)
from tenure.sandbox import Sandbox

# Three trials start a balancer's rounds at each of the three servers.
TRIALS = 3
OURS, THEIRS = "Tenure", "kube-controller-manager"


@dataclass(frozen=True)
class Case:
    """A row of the table. `whole` freezes etcd's leader too, and `dies` kills the team's leader."""

    frozen: str
    route: Route
    whole: bool = False
    dies: bool = False


_ROUTES = (Route.BALANCED, Route.LISTED)
CASES = [
    *(Case("The leader's API server", route) for route in _ROUTES),
    Case("One API server", Route.SPREAD),
    *(Case("That server, and the leader dies", route, dies=True) for route in _ROUTES),
    *(Case("The leader's master, with etcd's leader", route, whole=True) for route in _ROUTES),
]
Results = dict[tuple[Case, str], list[Outcome]]


def run(trials: int) -> None:
    results: Results = defaultdict(list)
    logs = Path(tempfile.mkdtemp(prefix="tenure-lost-master-"))
    progress(f"the replicas' logs are kept in {logs}")
    with three_masters() as sandbox:
        release = json.loads(sandbox.kubectl("get", "--raw=/version"))["gitVersion"]
        for trial in range(trials):
            for whole in (False, True):
                for (case, who), outcome in _trial(sandbox, trial, whole).items():
                    results[case, who].append(outcome)
                    log = logs / f"trial-{trial}-case-{CASES.index(case)}-{who}.log"
                    save_logs(log, outcome)
                    term = "same term" if outcome.same_term else "term lost"
                    time = _seconds(outcome.reconciled)
                    progress(f"{log.stem}: {case.frozen}, {case.route.value}: {time}, {term}")
    print(f"Timings {LEASE}s/{RENEW}s/{RETRY}s, {CANDIDATES} replicas, {THEIRS} {release}\n")
    _print(results)


def _trial(sandbox: Sandbox, trial: int, whole: bool) -> dict[tuple[Case, str], Outcome]:
    """Every case with this kind of freeze, for both controllers, under one and the same freeze."""
    teams = {}
    workloads = iter(WORKLOADS)
    for case in CASES:
        if case.whole == whole:
            fault = Fault.LEADER_DIES if case.dies else Fault.NONE
            teams[case, OURS] = Team(case.route, fault=fault, turn=trial)
            # client-go sends everything over one HTTP/2 connection, which cannot be spread.
            if case.route is not Route.SPREAD:
                kind = next(workloads)
                teams[case, THEIRS] = Team(case.route, workload=kind, fault=fault, turn=trial)
    outcomes = asyncio.run(freeze(sandbox, list(teams.values()), whole=whole))
    return dict(zip(teams, outcomes, strict=True))


def _print(results: Results) -> None:
    rows = []
    for case in CASES:
        ours = [outcome.reconciled for outcome in results[case, OURS]]
        for who in (OURS, THEIRS):
            if not (outcomes := results.get((case, who))):
                continue
            times = [outcome.reconciled for outcome in outcomes]
            kept = f"{sum(outcome.same_term for outcome in outcomes)} of {len(outcomes)}"
            comparable = who == THEIRS and math.isfinite(median(times) + median(ours))
            row = [case.frozen, case.route.value] if who == OURS else ["", ""]
            row += [who, _seconds(median(times)), _seconds(max(times))]
            rows.append(
                [*row, "n/a" if case.dies else kept, ratio(times, ours) if comparable else ""]
            )
    header = ["Frozen", "Route", "Controller", "Median", "Worst", "Same term", "Median / Tenure's"]
    print(table(header, rows))
    for case in CASES:
        if case.whole:
            outcomes = results[case, OURS]
            etcd = median_and_worst([outcome.etcd for outcome in outcomes])
            later = [outcome.reconciled - outcome.etcd for outcome in outcomes]
            print(
                f"\nWith {case.route.value}, etcd accepted a write after {etcd[0]} (worst "
                f"{etcd[1]}), and Tenure reconciled it {_seconds(median(later))} later (worst "
                f"{_seconds(max(later))})."
            )


def _seconds(value: float) -> str:
    return duration(value) if math.isfinite(value) else f"over {PATIENCE} s"
