"""Replicas of one controller on a three-master sandbox, and what a frozen master does to them."""

import asyncio
import math
import random
import secrets
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from pathlib import Path

from benchmarks.candidates import CANDIDATES, Contest, few_at_once, kubeconfig_for
from benchmarks.locks import NAMESPACE
from benchmarks.operators import HERE, WIDGETS, install_crd
from benchmarks.peers import VERSION, Peer, Seat, go_program
from benchmarks.probe import Probe
from tenure.election.core.timings import PRESETS
from tenure.errors import TenureError
from tenure.kube.resources import LEASES, Object, Resource
from tenure.sandbox import Sandbox
from tests.support.balancer import Balancer

# The master that is frozen, and the one through which the benchmark acts and looks.
VICTIM, WITNESS = 1, 0
PATIENCE = 120
# kube-controller-manager cannot be kept to a namespace, so each of its teams gets its own kind.
WORKLOADS = [
    Resource("apps", "v1", "replicasets", "ReplicaSet"),
    Resource("", "v1", "replicationcontrollers", "ReplicationController"),
    Resource("apps", "v1", "statefulsets", "StatefulSet"),
    Resource("apps", "v1", "daemonsets", "DaemonSet"),
]


class Route(Enum):
    """How a team reaches the API servers."""

    BALANCED = "one address"
    LISTED = "several --server"
    SPREAD = "one address, connections spread"


class Fault(Enum):
    """What happens to a team's own processes at the freeze."""

    NONE = auto()
    LEADER_DIES = auto()
    LEADER_FREEZES = auto()
    STANDBY_FREEZES = auto()


@dataclass
class Outcome:
    """What one freeze did to one team. The times are seconds from the freeze."""

    reconciled: float
    etcd: float
    same_term: bool
    leaders_log: list[str]
    standbys_logs: list[list[str]]


class Team:
    """The replicas of a Tenure manager or, given a `workload`, of kube-controller-manager.

    `turn` is the server at which the team's balancer starts its rounds.
    """

    def __init__(
        self,
        route: Route,
        *,
        workload: Resource | None = None,
        fault: Fault = Fault.NONE,
        preset: str = "kubernetes",
        turn: int = 0,
        size: int = CANDIDATES,
        peers: bool = False,
    ) -> None:
        self.route, self.fault, self.timings = route, fault, PRESETS[preset]
        self._size, self._peers = size, peers
        self._kind, self._preset, self._turn = workload or WIDGETS, preset, turn
        self._namespace = f"team-{secrets.token_hex(4)}"

    async def start(self, sandbox: Sandbox, probe: Probe, stack: AsyncExitStack) -> None:
        """Start a leader, see it reconcile an object, and then start its standbys."""
        self._probe = probe
        await probe.create("/api/v1/namespaces", {"metadata": {"name": self._namespace}})
        victim = sandbox.servers[VICTIM]
        # kube-controller-manager takes one server, so each replica uses its own master's.
        servers = [victim, *(server for server in sandbox.servers if server != victim)]
        balancer = None
        if self.route is not Route.LISTED:
            order = [servers[(self._turn + step) % len(servers)] for step in range(len(servers))]
            pinned = order.index(victim) if self.route is Route.BALANCED else None
            balancer = stack.enter_context(Balancer(order, pinned))
        peer = self._peer([] if balancer else servers)
        self._contest = await stack.enter_async_context(Contest(peer, sandbox.kubeconfig))
        for rank in range(self._size):
            server = balancer.url if balancer else servers[rank]
            await self._contest.add(kubeconfig_for(sandbox, f"{self._namespace}-{rank}", server))
            if rank == 0:
                await self._contest.next_term()
                if (await self._reconcile("before"))[1] == math.inf:
                    raise TenureError(f"{peer.name} reconciled nothing before the freeze")
                if balancer:
                    balancer.pinned = None

    async def before_freeze(self) -> None:
        self._contest.check_undisturbed()
        self._term = _term(await self._lease())
        victim = self._contest.candidates[-1 if self.fault is Fault.STANDBY_FREEZES else 0]
        self._victims = [] if self.fault is Fault.NONE else victim.family()

    def strike(self) -> None:
        for process in self._victims:
            process.kill() if self.fault is Fault.LEADER_DIES else process.suspend()

    async def suffer(self, frozen_at: float) -> Outcome:
        leader, same = self._contest.leader, False
        created_at, reconciled_at = await self._reconcile("after")
        if self.fault in (Fault.NONE, Fault.STANDBY_FREEZES):
            # A term has survived once it is renewed later than it could have lasted unrenewed.
            safe_at = frozen_at + self.timings.renew
            await asyncio.sleep(safe_at + 2 * self.timings.retry - time.time())
            same = await self.kept_term(safe_at)
        others = [each.lines for each in self._contest.candidates if each is not leader]
        times = (reconciled_at - frozen_at, created_at - frozen_at)
        return Outcome(*times, same, leader.lines, others)

    async def kept_term(self, renewed_after: float) -> bool:
        lease, leader = await self._lease(), self._contest.leader
        renewed_at = datetime.fromisoformat(lease["spec"]["renewTime"]).timestamp()
        unbroken = _term(lease) == self._term and len(leader.spans()) == 1
        return unbroken and renewed_at > renewed_after and leader.process.returncode is None

    def _peer(self, servers: Sequence[str]) -> Peer:
        if self._kind is not WIDGETS:
            controller = f"--controllers={self._kind.kind.lower()}-controller"
            gates = "--feature-gates=WatchListClient=false"
            return go_program("kube-controller-manager", controller, gates)

        def command(_: Seat) -> list[str]:
            flags = [f"--preset={self._preset}", *(f"--server={server}" for server in servers)]
            flags += ["--peer-listen=127.0.0.1:0"] if self._peers else []
            return [sys.executable, str(HERE / "operator_tenure.py"), self._namespace, *flags]

        return Peer("Tenure", command, working="successfully acquired")

    async def _lease(self) -> Object:
        if self._kind is WIDGETS:
            return await self._probe.get(LEASES.path(self._namespace, "operator"))
        return await self._probe.get(LEASES.path(NAMESPACE, self._contest.lock))

    async def _reconcile(self, name: str) -> tuple[float, float]:
        """Create an object. Return when it was stored, and when its controller had answered."""
        kind = self._kind
        body = {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": name}}
        created_at = await self._probe.create(
            kind.path(self._namespace), body | {"spec": _spec(kind, name)}
        )
        field = "size" if kind is WIDGETS else "observedGeneration"
        path = kind.path(self._namespace, name)
        return created_at, await self._probe.reconciled(path, field, PATIENCE)


def _spec(kind: Resource, name: str) -> Object:
    """A spec that needs no pod, so that reconciling it is little more than writing its status."""
    if kind is WIDGETS:
        return {"size": 1}
    labels = {"app": name}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
    spec = {"selector": {"matchLabels": labels} if kind.group else labels, "template": pod}
    return spec if kind.kind == "DaemonSet" else spec | {"replicas": 0}


def _term(lease: Object) -> tuple[object, ...]:
    return tuple(lease["spec"].get(key) for key in ("holderIdentity", "acquireTime"))


@contextmanager
def three_masters() -> Iterator[Sandbox]:
    with Sandbox(version=VERSION, masters=3) as sandbox:
        # The sandbox's own controller manager would do the peers' work for them.
        sandbox._processes.kill("controller-manager")
        install_crd(sandbox)
        yield sandbox


async def freeze(sandbox: Sandbox, teams: Sequence[Team], *, whole: bool | None) -> list[Outcome]:
    """Start the teams, and freeze under all of them one API server, or etcd's leader's master.

    With None for `whole`, only the teams' own faults strike.
    """
    async with Probe(sandbox, WITNESS) as probe, AsyncExitStack() as stack:
        sandbox._move_etcd_leader(VICTIM if whole else WITNESS)
        await few_at_once(team.start(sandbox, probe, stack) for team in teams)
        retry = min(team.timings.retry for team in teams)
        await asyncio.sleep(retry)
        for team in teams:
            await team.before_freeze()
        if whole:
            # It has nothing to do, unless the load of starting the teams caused an election.
            sandbox._move_etcd_leader(VICTIM)
        # This puts the freeze at a uniform phase of each leader's renewals.
        await asyncio.sleep(random.uniform(0, retry))
        frozen_at = time.time()
        for team in teams:
            team.strike()
        if whole is not None:
            (sandbox.freeze_master if whole else sandbox._freeze_api_server)(VICTIM)
        outcomes = await asyncio.gather(*(team.suffer(frozen_at) for team in teams))
    sandbox.thaw_master(VICTIM)
    for outcome in outcomes:
        outcome.leaders_log.insert(0, f"{datetime.fromtimestamp(frozen_at)} is the freeze")
    return outcomes


def save_logs(path: Path, outcome: Outcome) -> None:
    logs = [outcome.leaders_log, *outcome.standbys_logs]
    path.write_text("\n\n".join("\n".join(lines) for lines in logs) + "\n")
