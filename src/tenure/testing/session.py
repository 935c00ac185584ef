"""A manager in a namespace of its own: starting it, replacing it, and waiting for its rest."""

import tempfile
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from typing import Protocol

from tenure import Manager, TenureError
from tenure.election.campaign.solo import UNPROTECTED
from tenure.kube.client import Client
from tenure.kube.config import load_config
from tenure.kube.resources import Object
from tenure.log import log
from tenure.runtime.probe import STAY_REGISTERED, Installation, flags_set
from tenure.sandbox.existing import ExistingCluster
from tenure.testing import cluster
from tenure.testing.deadline import Deadline
from tenure.testing.faults import Fault, FaultInjector
from tenure.testing.namespace import TrialNamespace
from tenure.testing.observer import Observer
from tenure.testing.outside import Fake
from tenure.testing.setting import Setting
from tenure.testing.stand_in import finish_deletions

Source = Manager | Callable[[], Manager]


class Owned(Protocol):
    """What a trial needs of a `Sandbox`."""

    kubeconfig: Path
    has_controllers: bool


Cluster = Owned | ExistingCluster


class Session:
    """What a trial is made of. `explore` gives it a fault, and `AsyncTrial` is its public face."""

    def __init__(
        self, source: Source, sandbox: Cluster, setting: Setting, fault: Fault | None = None
    ) -> None:
        if not (isinstance(source, Manager) or callable(source)):
            raise TenureError("give a tenure.Manager, or a function that returns one")
        self.fakes: list[Fake] = []
        self._source, self.has_controllers = source, sandbox.has_controllers
        self._existing = sandbox if isinstance(sandbox, ExistingCluster) else None
        self._setting, self._fault = setting, fault
        self._kubeconfig = sandbox.kubeconfig
        self._context = self._existing.context if self._existing else None
        self._stack, self._flags = AsyncExitStack(), ExitStack()

    async def open(self) -> None:
        async with AsyncExitStack() as stack:
            untrue = (UNPROTECTED, STAY_REGISTERED)
            log.addFilter(quiet := lambda record: not record.getMessage().startswith(untrue))
            stack.callback(log.removeFilter, quiet)
            stack.callback(self._flags.close)
            config = load_config(self._kubeconfig, self._context)
            admin, manager = await stack.enter_async_context(Client(config)), self._build()
            self.namespace = TrialNamespace(admin, self._existing, self.has_controllers)
            self.faults = FaultInjector(self.namespace, self._fault)
            stack.push_async_callback(self._take_down)
            await self.namespace.set_up(self._installation(manager), self._setting.crds)
            if self._setting.restricted:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                self._kubeconfig = await self.namespace.restricted_kubeconfig(folder)
                self._context = None
            await self._start(manager)
            await self.namespace.await_webhooks()
            self._stack = stack.pop_all()

    async def close(self) -> None:
        await self._stack.aclose()

    async def _take_down(self) -> None:
        replica: Observer | None = vars(self).get("replica")
        try:
            # It writes no more, but goes on serving the conversions that the deletions need.
            if replica:
                replica.crash()
            made = [
                obj for uid, obj in self.faults.objects.items() if uid not in self.faults.existing
            ]
            await self.namespace.let_go(self.faults.existing.values())
            await self.namespace.take_down(made)
        finally:
            if replica:
                await replica.stop()

    def _build(self) -> Manager:
        manager = self._source if isinstance(self._source, Manager) else self._source()
        if not isinstance(manager, Manager):
            raise TenureError(f"the function returned {manager!r}; have it return its Manager")
        self._flags.close()
        self._flags.enter_context(flags_set(manager, self._setting.flags))
        return manager

    def _installation(self, manager: Manager) -> Installation:
        return Installation(manager, self.namespace.name, self.namespace.webhook_url)

    async def _start(self, manager: Manager) -> None:
        options = self._installation(manager).options(self._kubeconfig, self._context)
        self.replica = Observer(manager, options, self.faults)
        await Deadline(30, "the manager did not start").until(self.replica.starting)

    async def restart(self) -> None:
        await self.replica.stop()
        await self._start(self._build())

    async def objects(self) -> list[Object]:
        return await cluster.present(self.namespace.kube, list(self.faults.objects.values()))

    async def settle(self, timeout: float, *, collect: bool = True) -> None:
        __tracebackhide__ = True
        self.faults.flowing.set()
        deadline = Deadline(timeout, "the manager never came to rest")
        while True:
            if self.replica.dead:
                await self.restart()
            sent = self.replica.sent
            if not (why := self.replica.busy() or await self._unfinished(collect)):
                quiet = sent == self.replica.sent and not self.replica.dead
                if not (
                    why := self.replica.busy() or ("" if quiet else "it keeps sending requests")
                ):
                    return
            await deadline.wait(why)

    async def _unfinished(self, collect: bool) -> str:
        """What is on its way in the cluster. A later change to an object would show in a cache."""
        objects = await self.objects()
        home = self.namespace
        below = await cluster.left_by_workloads(home.kube, home.name, self.faults.objects, objects)
        if collect and await cluster.collect_garbage(self.namespace.kube, objects + below):
            return "the garbage collector keeps deleting objects"
        if not self.has_controllers and await finish_deletions(home.admin, home.kube, objects):
            return "objects keep being deleted"
        waiting = self.has_controllers and cluster.unprocessed(objects)
        return waiting or await self.replica.behind(self.namespace.admin)

    def fire_requeues(self, key: str | None = None) -> bool:
        due = [each for each in self.replica.pending() if key in (None, each.key)]
        for each in due:
            self.replica.force(each)
        return bool(due)
