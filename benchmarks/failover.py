"""The gap between a leader's end and its successor's work."""

import asyncio
import random
import time
from contextlib import AsyncExitStack
from datetime import datetime
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from benchmarks import floor
from benchmarks.candidates import CANDIDATES, Contest, kill
from benchmarks.peers import LEASE, NAMESPACE, PEERS, RENEW, RETRY, TENURE, VERSION, Peer
from benchmarks.report import median_and_worst, progress, ratio, table
from tenure.kube.client import Client
from tenure.kube.config import load_config
from tenure.kube.resources import LEASES
from tenure.sandbox import Sandbox

TRIALS = 20
LOCKS = 10
# Far longer than a quick handover, and no divisor of the retry period, so locks keep apart.
STAGGER = 0.37


class Fault(Enum):
    SIGTERM = "SIGTERM"
    CRASH = "The command crashes"
    VANISH = "The replica vanishes"


class Trial(NamedTuple):
    gap: float
    # Counted from the last renewal. Only a vanished leader leaves a lease to wait out.
    beyond_lease: float | None


def run(trials: int) -> None:
    with Sandbox(version=VERSION) as sandbox:
        results, least = asyncio.run(_measure(sandbox.kubeconfig, trials))
    rows = []
    for fault in Fault:
        case = f"{fault.value}: time beyond the lease" if fault is Fault.VANISH else fault.value
        for peer in PEERS:
            figures = results[peer, fault]
            times = "" if peer is TENURE else ratio(figures, results[TENURE, fault])
            rows.append([case, peer.name, *median_and_worst(figures), times])
            case = ""
    rows.append(["Floor: release, watch event, acquire", "none", *median_and_worst(least), ""])
    print(f"Timings {LEASE}s/{RENEW}s/{RETRY}s, {CANDIDATES} candidates, {trials} trials a row\n")
    print(table(["Case", "Elector", "Median", "Worst", "Median / Tenure's"], rows))


async def _measure(
    kubeconfig: Path, trials: int
) -> tuple[dict[tuple[Peer, Fault], list[float]], list[float]]:
    config, results = load_config(kubeconfig), {}
    async with Client(config) as client:
        for peer in PEERS:
            found = await _measure_peer(client, peer, kubeconfig, trials)
            # Where the elector and its work are one process, a crash is the replica vanishing.
            crashes = found[Fault.CRASH if peer.supervises else Fault.VANISH]
            results[peer, Fault.SIGTERM] = [trial.gap for trial in found[Fault.SIGTERM]]
            results[peer, Fault.CRASH] = [trial.gap for trial in crashes]
            results[peer, Fault.VANISH] = [trial.beyond_lease for trial in found[Fault.VANISH]]
    progress("the floor")
    return results, await floor.handovers(config, trials, STAGGER)


async def _measure_peer(
    client: Client, peer: Peer, kubeconfig: Path, trials: int
) -> dict[Fault, list[Trial]]:
    found = {fault: [] for fault in Fault if peer.supervises or fault is not Fault.CRASH}
    async with AsyncExitStack() as stack:
        contests = [
            await stack.enter_async_context(Contest(peer, kubeconfig))
            for _ in range(min(LOCKS, trials))
        ]
        for fault, done in found.items():
            progress(f"{peer.name}: {fault.value}")
            while (left := trials - len(done)) > 0:
                done += await _round(client, contests[:left], fault)
    return found


async def _round(client: Client, contests: list[Contest], fault: Fault) -> list[Trial]:
    """One trial on each lock. No candidate starts while any trial is being timed."""
    await asyncio.gather(*(contest.fill() for contest in contests))
    # The random part puts each fault at a uniform phase of its leader's renewals.
    settle = RETRY + random.uniform(0, RETRY)
    order = enumerate(random.sample(contests, len(contests)))
    return await asyncio.gather(
        *(_trial(client, contest, fault, settle + turn * STAGGER) for turn, contest in order)
    )


async def _trial(client: Client, contest: Contest, fault: Fault, delay: float) -> Trial:
    leader = contest.leader
    family = leader.family()
    await asyncio.sleep(delay)
    contest.check_undisturbed()
    struck_at, expires_at = time.time(), None
    match fault:
        case Fault.SIGTERM:
            family[0].terminate()
        case Fault.CRASH:
            family[-1].kill()
        case Fault.VANISH:
            # The elector dies first, so it cannot release.
            kill(family)
            expires_at = await _last_renewal(client, contest.lock) + LEASE
    began_at = await contest.next_term()
    await contest.remove(leader)
    return Trial(began_at - struck_at, None if expires_at is None else began_at - expires_at)


async def _last_renewal(client: Client, lock: str) -> float:
    # A renewal may have been on its way when the leader died.
    await asyncio.sleep(RETRY)
    lease = await client.request("GET", LEASES.path(NAMESPACE, lock))
    return datetime.fromisoformat(lease["spec"]["renewTime"]).timestamp()
