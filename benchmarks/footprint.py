"""What an election costs at rest, and how soon a new process leads."""

import asyncio
import json
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack
from datetime import datetime
from pathlib import Path
from statistics import mean

from benchmarks.candidates import CANDIDATES, Contest, few_at_once, kubeconfig_for
from benchmarks.locks import define_peerings
from benchmarks.peers import LEASE, LIBRARY, RENEW, RETRY, TENURE, VERSION, Peer, rivals
from benchmarks.report import median_and_worst, progress, table
from tenure.sandbox import Sandbox

TRIALS = 5
SETTLE, REST = 5, 60
POLICY = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata"}]}


def run(trials: int) -> None:
    peers = [TENURE, LIBRARY, *rivals()]
    with tempfile.TemporaryDirectory() as folder:
        policy, log = Path(folder, "policy.json"), Path(folder, "audit.log")
        policy.write_text(json.dumps(POLICY))
        flags = [f"--audit-policy-file={policy}", f"--audit-log-path={log}"]
        with Sandbox(version=VERSION, api_server_flags=flags) as sandbox:
            define_peerings(sandbox)
            resting = asyncio.run(_rest(sandbox, peers, log))
            starts = asyncio.run(_starts(sandbox.kubeconfig, peers, trials))
    print(
        f"Timings {LEASE}s/{RENEW}s/{RETRY}s (kopf: its defaults), {CANDIDATES} candidates, "
        f"{REST} s of rest, {trials} starts\n"
    )
    header = ["Elector", "Leader's requests a minute", "Standby's", "Standby's open watches"]
    header += ["Standby's memory", "Start to leading", "Worst"]
    rows = [[peer.name, *resting[peer], *median_and_worst(starts[peer])] for peer in peers]
    print(table(header, rows))


async def _rest(sandbox: Sandbox, peers: list[Peer], log: Path) -> dict[Peer, list[str]]:
    async with AsyncExitStack() as stack:
        contests = [
            await stack.enter_async_context(Contest(peer, sandbox.kubeconfig)) for peer in peers
        ]
        await few_at_once(_fill(sandbox, contest) for contest in contests)
        progress(f"{REST} s of rest")
        await asyncio.sleep(SETTLE)
        began_at = time.time()
        await asyncio.sleep(REST)
        requests, watches = _audit(log, began_at, began_at + REST)
        rows = {}
        for contest in contests:
            contest.check_undisturbed()
            leader, *standbys = _users(contest)
            memory = mean(
                sum(process.memory_info().rss for process in standby.family())
                for standby in contest.candidates[1:]
            )
            rows[contest.peer] = [
                f"{requests[leader] * 60 / REST:.3g}",
                f"{mean(requests[user] for user in standbys) * 60 / REST:.3g}",
                f"{mean(watches[user] for user in standbys):.3g}",
                f"{memory / 2**20:.0f} MiB",
            ]
    return rows


def _users(contest: Contest) -> list[str]:
    """A user for each candidate, the leader first, which tells them apart in the audit log."""
    return [f"{contest.lock}-{rank}" for rank in range(CANDIDATES)]


async def _fill(sandbox: Sandbox, contest: Contest) -> None:
    for user in _users(contest):
        await contest.add(kubeconfig_for(sandbox, user))
        if contest.leader is None:
            await contest.next_term()


def _audit(log: Path, since: float, until: float) -> tuple[Counter[str], Counter[str]]:
    """By user: the requests received between these times, and the watches that are still open."""
    requests, watches = Counter(), Counter()
    # The server may be in the middle of the last line.
    for line in log.read_text().split("\n")[:-1]:
        event = json.loads(line)
        user, watch = event["user"].get("username"), event["verb"] == "watch"
        if event["stage"] == "RequestReceived":
            received_at = datetime.fromisoformat(event["requestReceivedTimestamp"]).timestamp()
            requests[user] += since <= received_at < until
            watches[user] += watch
        elif event["stage"] == "ResponseComplete":
            watches[user] -= watch
    return requests, watches


async def _starts(kubeconfig: Path, peers: list[Peer], trials: int) -> dict[Peer, list[float]]:
    """One process at a time, each on a lock that nobody holds."""
    progress("process start to leading")
    found = {peer: [] for peer in peers}
    for _ in range(trials):
        for peer in peers:
            async with Contest(peer, kubeconfig) as contest:
                started_at = time.time()
                await contest.add()
                found[peer].append(await contest.next_term() - started_at)
    return found
