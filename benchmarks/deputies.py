"""What a vanished node costs with deputies, and which faults cost a term."""

import asyncio
import math
import os
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from statistics import median

from benchmarks.probe import Probe
from benchmarks.report import duration, progress, table
from benchmarks.teams import WITNESS, WORKLOADS, Fault, Route, Team, freeze, three_masters
from tenure.sandbox import Sandbox

TRIALS = 3
STANDBY_TRIALS, OUTAGE, BUSY = 20, 60, 600
THEIRS = "kube-controller-manager, 3 replicas"


def _teams(fault: Fault) -> dict[str, Team]:
    teams = {
        f"Tenure, {size} replicas, {preset}": Team(
            Route.LISTED, fault=fault, preset=preset, size=size, peers=True
        )
        for preset in ("kubernetes", "openshift")
        for size in (2, 3)
    }
    return teams | {THEIRS: Team(Route.LISTED, fault=fault, workload=WORKLOADS[0])}


def _vanishing(sandbox: Sandbox, trials: int) -> None:
    rows = []
    for what, whole in (("The leader's node", None), ("Its master, with etcd's leader", True)):
        results = defaultdict(list)
        for _ in range(trials):
            teams = _teams(Fault.LEADER_FREEZES)
            outcomes = asyncio.run(freeze(sandbox, list(teams.values()), whole=whole))
            for who, outcome in zip(teams, outcomes, strict=True):
                progress(f"{what}: {who}: {outcome.reconciled:.2f} s, etcd {outcome.etcd:.2f} s")
                results[who].append(outcome)
        for who, outcomes in results.items():
            times = [each.reconciled for each in outcomes]
            later = max(each.reconciled - each.etcd for each in outcomes)
            figures = (median(times), max(times), later if whole else math.inf)
            rows.append([what, who, *(duration(n) if math.isfinite(n) else "" for n in figures)])
    print(table(["Silent", "Controller", "Median", "Worst", "Worst, after etcd"], rows))


def _standbys_master(sandbox: Sandbox) -> None:
    kept = 0
    for _ in range(STANDBY_TRIALS):
        team = Team(Route.LISTED, fault=Fault.STANDBY_FREEZES, peers=True)
        (outcome,) = asyncio.run(freeze(sandbox, [team], whole=True))
        progress(f"a standby's master: same term: {outcome.same_term}")
        kept += outcome.same_term
    print(f"\nA standby's master, with etcd's leader: the same term, {kept} of {STANDBY_TRIALS}.")


async def _endurance(sandbox: Sandbox) -> None:
    teams = _teams(Fault.NONE)
    del teams[THEIRS]
    async with Probe(sandbox, WITNESS) as probe, AsyncExitStack() as stack:
        for team in teams.values():
            await team.start(sandbox, probe, stack)
        await asyncio.sleep(2)
        for team in teams.values():
            await team.before_freeze()
        spin = [sys.executable, "-c", "while True: pass"]
        hogs = [subprocess.Popen(spin) for _ in os.sched_getaffinity(0)]
        try:
            await asyncio.sleep(BUSY)
        finally:
            for hog in hogs:
                hog.kill()
                hog.wait()
        for who, team in teams.items():
            print(f"\n{BUSY} s with every core busy: {who}: same term: {await team.kept_term(0)}")
        for master in range(len(sandbox.servers)):
            sandbox._freeze_api_server(master)
        await asyncio.sleep(OUTAGE)
        for master in range(len(sandbox.servers)):
            sandbox.thaw_master(master)
        back_at = time.time()
        await asyncio.sleep(30)
        for who, team in teams.items():
            print(
                f"\n{OUTAGE} s without the API: {who}: same term: {await team.kept_term(back_at)}"
            )


def run(trials: int) -> None:
    with three_masters() as sandbox:
        _vanishing(sandbox, trials)
        _standbys_master(sandbox)
        asyncio.run(_endurance(sandbox))
