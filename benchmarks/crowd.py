"""The gap after SIGTERM with 2 standbys and with 50, each a process of its own."""

import asyncio
import random
import time
from pathlib import Path
from statistics import median

from benchmarks.candidates import Contest, few_at_once
from benchmarks.peers import FOLLOWER, RETRY, TENURE
from benchmarks.report import median_and_worst, progress, table
from tenure.sandbox import Sandbox

TRIALS = 10
# Standbys, and followers. Those only watch, which is the least that a standby can do.
CROWDS = ((2, 0), (50, 0), (2, 48))


async def gaps(kubeconfig: Path, standbys: int, followers: int, trials: int) -> list[float]:
    found = []
    async with Contest(TENURE, kubeconfig) as contest, Contest(FOLLOWER, kubeconfig) as audience:
        audience.lock = contest.lock
        await few_at_once(audience.add() for _ in range(followers))
        for _ in range(trials):
            await contest.fill(standbys + 1)
            await asyncio.sleep(0.5 + random.uniform(0, RETRY))
            leader, struck_at = contest.leader, time.time()
            leader.process.terminate()
            found.append(await contest.next_term() - struck_at)
            await contest.remove(leader)
    return found


def run(trials: int) -> None:
    results = {}
    with Sandbox() as sandbox:
        for crowd in CROWDS:
            progress("{} standbys, {} followers".format(*crowd))
            results[crowd] = asyncio.run(gaps(sandbox.kubeconfig, *crowd, trials))
    rows = [
        [
            *map(str, crowd),
            *median_and_worst(found),
            f"{median(found) / median(results[CROWDS[-1]]):.2f}",
        ]
        for crowd, found in results.items()
    ]
    print(table(["Standbys", "Followers", "Median", "Worst", "Times the last row"], rows))
