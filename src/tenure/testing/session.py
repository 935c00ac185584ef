"""A manager on a stage of its own: starting it, replacing it, and waiting until it is at rest."""

import argparse
import tempfile
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Protocol

from tenure.election.campaign.solo import UNPROTECTED
from tenure.election.settings import split_lock
from tenure.errors import TenureError
from tenure.kube.client import Client
from tenure.kube.config import load_config
from tenure.kube.resources import Object
from tenure.log import log
from tenure.runtime.manager import Manager, declarations_of
from tenure.runtime.program import command
from tenure.testing import cluster
from tenure.testing.deadline import Deadline
from tenure.testing.faults import Fault, FaultInjector
from tenure.testing.namespace import TrialNamespace
from tenure.testing.observer import Replica
from tenure.testing.outside import Fake

Source = Manager | Callable[[], Manager]
# There is no election, so these only say how long work may take to stop when it is cancelled.
TIMINGS = ("--lease-duration=24h", "--renew-deadline=1h", "--leader-elect=false")


class Cluster(Protocol):
    """What a trial needs of a `Sandbox`."""

    kubeconfig: Path
    ca_file: Path


class Session:
    """What a trial is made of. `explore` gives it a fault, and `AsyncTrial` is its public face."""

    def __init__(
        self, source: Source, sandbox: Cluster, *, restricted: bool, fault: Fault | None = None
    ) -> None:
        if not (isinstance(source, Manager) or callable(source)):
            raise TenureError("give a tenure.Manager, or a function that returns one")
        self.fakes: list[Fake] = []
        # By schedule, the keys whose next slot has been fired. They outlast a restart.
        self.forced: dict[str, set[str]] = {}
        self._source, self._sandbox = source, sandbox
        self._restricted, self._fault = restricted, fault
        self._kubeconfig = sandbox.kubeconfig
        self._stack = AsyncExitStack()

    async def open(self) -> None:
        async with AsyncExitStack() as stack:
            log.addFilter(quiet := lambda record: record.msg != UNPROTECTED)
            stack.callback(log.removeFilter, quiet)
            admin = await stack.enter_async_context(Client(load_config(self._sandbox.kubeconfig)))
            self.stage, manager = TrialNamespace(admin), self._build()
            self.wire, declarations = (
                FaultInjector(self.stage, self._fault),
                declarations_of(manager),
            )
            stack.push_async_callback(self._take_down)
            await self.stage.set_up(declarations)
            if self._restricted:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                self._kubeconfig = await self.stage.restricted_kubeconfig(
                    declarations, self._sandbox.ca_file, folder
                )
            await self._start(manager, "")
            await self.stage.await_webhooks(declarations)
            self._stack = stack.pop_all()

    async def close(self) -> None:
        await self._stack.aclose()

    async def _take_down(self) -> None:
        replica: Replica | None = vars(self).get("replica")
        try:
            # It writes no more, but goes on serving the conversions that the deletions need.
            if replica:
                replica.crash()
            made = [obj for uid, obj in self.wire.objects.items() if uid not in self.wire.existing]
            await self.stage.take_down(made)
        finally:
            if replica:
                await replica.stop()

    def _build(self) -> Manager:
        manager = self._source if isinstance(self._source, Manager) else self._source()
        if not isinstance(manager, Manager):
            raise TenureError(f"the function returned {manager!r}; have it return its Manager")
        return manager

    async def _start(self, manager: Manager, revision: str) -> None:
        declarations, home = declarations_of(manager), self.stage.namespace
        flags = [*TIMINGS, f"--lock={home}/{split_lock(declarations.lock)[1]}"]
        flags += [f"--watch-namespace={home}", f"--kubeconfig={self._kubeconfig}", "--grace=0s"]
        flags += [f"--webhook-listen={self.stage.webhook_url.removeprefix('https://')}"]
        options: argparse.Namespace = command.new_parser().parse_args(flags)
        for schedule in declarations.schedules:
            schedule.forced = self.forced.setdefault(schedule.name, set())
        self.replica = Replica(manager, options, self.wire, revision)
        await Deadline(30, "the manager did not start").until(self.replica.starting)

    async def restart(self, revision: str = "") -> None:
        """Replace the replica. With a `revision`, the new one's caches fill from that past."""
        await self.replica.stop()
        await self._start(self._build(), revision)

    async def trail(self, revision: str, timeout: float) -> None:
        """Fail over to a replica that does all it would do before its caches catch up."""
        self.wire.flowing.clear()
        await self.restart(revision)
        patience = Deadline(timeout, "it never came to rest")
        await patience.until(lambda: self.replica.busy(retries=False))
        assert self.replica.client
        self.replica.client.revision = ""
        self.replica.forgive()

    async def objects(self) -> list[Object]:
        return await cluster.present(self.stage.kube, list(self.wire.objects.values()))

    async def settle(self, timeout: float, *, collect: bool = True) -> None:
        __tracebackhide__ = True
        self.wire.flowing.set()
        patience = Deadline(timeout, "the manager never came to rest")
        while True:
            if self.replica.dead:
                await self.restart()
            sent = self.replica.requests
            if not (why := self.replica.busy() or await self._unfinished(collect)):
                quiet = sent == self.replica.requests and not self.replica.dead
                if not (
                    why := self.replica.busy() or ("" if quiet else "it keeps sending requests")
                ):
                    return
            await patience.wait(why)

    async def _unfinished(self, collect: bool) -> str:
        """What is on its way in the cluster. A later change to an object would show in a cache."""
        objects = await self.objects()
        below = await cluster.left_by_workloads(self.stage, self.wire.objects, objects)
        if collect and await cluster.collect_garbage(self.stage.kube, objects + below):
            return "the garbage collector keeps deleting objects"
        return cluster.unprocessed(objects) or await self.replica.behind(self.stage.admin)

    def fire_requeues(self, key: str | None = None) -> bool:
        due = [
            (workers, each)
            for _, workers in self.replica.workers()
            for each, _, _ in workers.waiting()
            if key in (None, each)
        ]
        for workers, each in due:
            workers.demand(each)
        return bool(due)
