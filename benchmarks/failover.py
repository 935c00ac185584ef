"""The gap between a leader's end and its successor's work."""

import asyncio
import math
import random
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from enum import Enum
from pathlib import Path
from statistics import median

from benchmarks import chart, floor
from benchmarks.candidates import CANDIDATES, Contest, few_at_once, kill
from benchmarks.locks import define_peerings
from benchmarks.peers import LEASE, RENEW, RETRY, TENURE, VERSION, Peer, rivals
from benchmarks.report import median_and_worst, progress, ratio, table
from tenure.errors import TenureError
from tenure.kube.client import Client
from tenure.kube.config import load_config
from tenure.sandbox import Sandbox

TRIALS = 20
LOCKS = 10
# For each of the peers that poll, which all run side by side.
POLLERS_LOCKS = 6
# Far longer than a quick handover, and no divisor of the retry period, so locks keep apart.
STAGGER = 0.37
CHART = Path(__file__).parent.parent / "docs" / "failover.svg"


class Fault(Enum):
    SIGTERM = "SIGTERM"
    CRASH = "The work crashes"
    VANISH = "The replica vanishes: time beyond the lease"


Results = dict[tuple[Peer, Fault], list[float]]


def run(trials: int) -> None:
    with Sandbox(version=VERSION) as sandbox:
        define_peerings(sandbox)
        results, least = asyncio.run(_measure(sandbox.kubeconfig, trials))
    peers = [peer for peer in (TENURE, *rivals()) if results.get((peer, Fault.SIGTERM))]
    rows = []
    for fault in Fault:
        for peer in peers:
            found = results[peer, fault]
            case = fault.value if peer is TENURE else ""
            times = "" if peer is TENURE else ratio(found, results[TENURE, fault])
            rows.append([case, peer.name, str(len(found)), *median_and_worst(found), times])
    case = "Floor: release, watch event, acquire"
    rows.append([case, "none", str(len(least)), *median_and_worst(least), ""])
    print(f"Timings {LEASE}s/{RENEW}s/{RETRY}s (kopf: its defaults), {CANDIDATES} candidates\n")
    print(table(["Case", "Elector", "Trials", "Median", "Worst", "Median / Tenure's"], rows))
    for fault in (Fault.SIGTERM, Fault.CRASH):
        print(f"\n{fault.value}: Tenure takes {ratio(results[TENURE, fault], least)} floors.")
    panels = {
        fault.value: {peer.name: median(results[peer, fault]) for peer in peers} for fault in Fault
    }
    title = "Median time until a successor works (log scale)"
    CHART.write_text(chart.bars(title, panels, highlight=TENURE.name, floor=median(least)))
    progress(f"wrote {CHART}")


async def _measure(kubeconfig: Path, trials: int) -> tuple[Results, list[float]]:
    config = load_config(kubeconfig)
    # Gaps of milliseconds need the machine to themselves. Those of a poller are seconds.
    pollers = [peer for peer in rivals() if peer.period == RETRY]
    async with Client(config) as client:
        results = await _side_by_side(client, kubeconfig, [TENURE], LOCKS, trials)
        progress("the floor")
        least = await floor.handovers(config, trials, STAGGER)
        for peer in rivals():
            if peer not in pollers:
                fewer = math.ceil(trials * 0.5)
                try:
                    results |= await _side_by_side(client, kubeconfig, [peer], LOCKS, fewer)
                except TenureError as error:
                    print(f"Left out: {error}\n", flush=True)
        fewer = math.ceil(trials * 0.3)
        results |= await _side_by_side(client, kubeconfig, pollers, POLLERS_LOCKS, fewer)
    return results, least


async def _side_by_side(
    client: Client, kubeconfig: Path, peers: list[Peer], locks: int, trials: int
) -> Results:
    results = defaultdict(list)
    async with AsyncExitStack() as stack:
        contests = [
            await stack.enter_async_context(Contest(peer, kubeconfig))
            for _ in range(min(locks, trials))
            for peer in peers
        ]
        for fault in Fault:
            if fault is Fault.CRASH and not any(peer.supervises for peer in peers):
                continue
            progress(f"{', '.join(peer.name for peer in peers)}: {fault.value}")
            for done in range(0, trials, locks):
                await _round(client, contests[: (trials - done) * len(peers)], fault, results)
    return results


async def _round(client: Client, contests: list[Contest], fault: Fault, results: Results) -> None:
    """One trial on each lock. No candidate starts while any trial is being timed."""
    await few_at_once(contest.fill() for contest in contests)
    # The random part puts each fault at a uniform phase of its leader's renewals.
    settle = RETRY + random.uniform(0, RETRY)
    # What is left of a lease depends on that phase, so these faults span a whole period.
    period = contests[0].peer.period if fault is Fault.VANISH else 0
    stagger = max(STAGGER, period / len(contests))
    order = enumerate(random.sample(contests, len(contests)))
    await asyncio.gather(
        *(_trial(client, each, fault, settle + turn * stagger, results) for turn, each in order)
    )


async def _trial(
    client: Client, contest: Contest, fault: Fault, delay: float, results: Results
) -> None:
    peer, leader = contest.peer, contest.leader
    contest.check_undisturbed()
    family = leader.family()
    await asyncio.sleep(delay)
    contest.check_undisturbed()
    struck_at = counts_from = time.time()
    match fault:
        case Fault.SIGTERM:
            family[0].terminate()
        case Fault.CRASH:
            family[-1].kill()
        case Fault.VANISH:
            # The elector dies first, so it cannot release.
            kill(family)
            # A renewal may have been on its way when the leader died.
            await asyncio.sleep(RETRY)
            lock = await client.request("GET", peer.lock.path(contest.lock))
            counts_from = peer.lock.expiry(lock)
    began_at = await contest.next_term()
    await contest.remove(leader)
    results[peer, fault].append(began_at - counts_from)
    if fault is Fault.VANISH and not peer.supervises:
        # Where the elector and its work are one process, a crash is the replica vanishing.
        results[peer, Fault.CRASH].append(began_at - struck_at)
