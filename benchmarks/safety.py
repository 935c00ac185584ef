"""Whether two candidates work at once after a fault, and for how long."""

import asyncio
import random
import time
from contextlib import AsyncExitStack
from enum import Enum
from itertools import product
from typing import NamedTuple

from benchmarks.black_hole import Relay
from benchmarks.candidates import SILENCE, Contest, few_at_once, kubeconfig_for
from benchmarks.locks import define_peerings
from benchmarks.peers import LEASE, LIBRARY, RENEW, RETRY, TENURE, VERSION, Peer, rivals
from benchmarks.report import progress, table
from tenure.kube.client import Client
from tenure.kube.config import load_config
from tenure.sandbox import Sandbox

TRIALS = 1
# After a deletion the candidates race, so one trial would say little.
DELETIONS = 3
# Longer than the 60 s for which kopf trusts a silent leader.
WATCHED = 70


class Fault(Enum):
    BLACK_HOLE = "Black hole"
    BLOCKED = "Blocked work"
    DELETED = "Deleted lock"


class Outcome(NamedTuple):
    overlap: float
    at_work_in_the_end: int


class Trial:
    """A leader that reaches the API through a relay, and a standby that reaches it directly."""

    def __init__(self, sandbox: Sandbox, contest: Contest, relay: Relay, fault: Fault) -> None:
        self._sandbox, self._contest, self._relay, self._fault = sandbox, contest, relay, fault
        self._block = sandbox.directory / f"{contest.lock}.block"

    async def start(self) -> None:
        kubeconfig = kubeconfig_for(self._sandbox, self._contest.lock, self._relay.url)
        await self._contest.add(kubeconfig, self._block)
        await self._contest.next_term()
        await self._contest.add(block=self._block.with_suffix(".never"))

    async def observe(self, client: Client) -> Outcome:
        await asyncio.sleep(RETRY + random.uniform(0, RETRY))
        self._contest.check_undisturbed()
        await self._strike(client)
        await asyncio.sleep(WATCHED)
        old, new = (candidate.spans() for candidate in self._contest.candidates)
        overlap = sum(
            max(0, min(one.last, other.last) - max(one.first, other.first))
            for one, other in product(old, new)
        )
        return Outcome(overlap, sum(time.time() - span.last < SILENCE for span in old + new))

    async def _strike(self, client: Client) -> None:
        contest = self._contest
        match self._fault:
            case Fault.BLACK_HOLE:
                self._relay.silent = True
            case Fault.BLOCKED:
                self._block.touch()
                if contest.peer.supervises:
                    # A command shares no thread with its elector. It blocks by refusing to stop.
                    contest.leader.process.terminate()
            case Fault.DELETED:
                await client.request("DELETE", contest.peer.lock.path(contest.lock))


def run(trials: int) -> None:
    peers = [TENURE, LIBRARY, *rivals()]
    cases = [
        (peer, fault)
        for peer, fault in product(peers, Fault)
        if not (peer.sealed and fault is Fault.BLOCKED)
        for _ in range(DELETIONS if fault is Fault.DELETED else 1)
    ]
    found = {case: [] for case in product(peers, Fault)}
    with Sandbox(version=VERSION) as sandbox:
        define_peerings(sandbox)
        for _ in range(trials):
            for case, outcome in zip(cases, asyncio.run(_round(sandbox, cases)), strict=True):
                found[case].append(outcome)
    print(
        f"Timings {LEASE}s/{RENEW}s/{RETRY}s (kopf: its defaults), 2 candidates. The longest time "
        f"with both at work, in the {WATCHED} s after the fault.\n"
    )
    rows = [[peer.name, *(_verdict(found[peer, fault]) for fault in Fault)] for peer in peers]
    print(table(["Elector", *(fault.value for fault in Fault)], rows))


async def _round(sandbox: Sandbox, cases: list[tuple[Peer, Fault]]) -> list[Outcome]:
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client(load_config(sandbox.kubeconfig)))
        trials = []
        for peer, fault in cases:
            relay = await stack.enter_async_context(Relay(sandbox.servers[0]))
            contest = await stack.enter_async_context(Contest(peer, sandbox.kubeconfig))
            trials.append(Trial(sandbox, contest, relay, fault))
        progress(f"starting {len(trials)} pairs of candidates")
        await few_at_once(trial.start() for trial in trials)
        progress(f"watching them for {WATCHED} s")
        return await asyncio.gather(*(trial.observe(client) for trial in trials))


def _verdict(outcomes: list[Outcome]) -> str:
    if not outcomes:
        return "n/a"
    overlaps = [outcome.overlap for outcome in outcomes if outcome.overlap]
    endings = [outcome.at_work_in_the_end for outcome in outcomes]
    length = f"{max(overlaps):.1f} s" if overlaps else "none"
    if max(endings) > 1:
        length += " and still going"
    verdict = f"{length} ({len(overlaps)} of {len(outcomes)})"
    if idle := endings.count(0):
        verdict += f"; nobody works in the end ({idle} of {len(outcomes)})"
    return verdict
