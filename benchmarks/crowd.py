"""The gap after SIGTERM with 2 standbys and with 50, each a `tenure run` of its own."""

import asyncio
import random
import time
from pathlib import Path

from benchmarks.candidates import Contest
from benchmarks.peers import RETRY, TENURE
from benchmarks.report import median_and_worst, progress, ratio, table
from tenure.sandbox import Sandbox

TRIALS = 10
STANDBYS = (2, 50)


async def gaps(kubeconfig: Path, standbys: int, trials: int) -> list[float]:
    found = []
    async with Contest(TENURE, kubeconfig) as contest:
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
        for standbys in STANDBYS:
            progress(f"{standbys} standbys")
            results[standbys] = asyncio.run(gaps(sandbox.kubeconfig, standbys, trials))
    fewest = results[STANDBYS[0]]
    rows = [
        [str(n), *median_and_worst(found), ratio(found, fewest)] for n, found in results.items()
    ]
    print(table(["Standbys", "Median", "Worst", "Ratio"], rows))
