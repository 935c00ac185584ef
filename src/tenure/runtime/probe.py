"""The one way in for the test kit: running a manager under its eyes, and asking what it does."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from math import inf

from tenure.concurrency import Tasks
from tenure.election.settings import split_lock
from tenure.errors import TenureError
from tenure.inprocess.term import AsyncTerm, TermState
from tenure.kube.client import Client
from tenure.kube.listwatch import Selection
from tenure.kube.resources import Object
from tenure.manifests.access import Grant
from tenure.manifests.objects import app_name
from tenure.runtime.client.access import Access, Failure, Taps
from tenure.runtime.client.call import Call
from tenure.runtime.client.kube import Kube
from tenure.runtime.client.requests import resends
from tenure.runtime.context.threaded import blocking, waiting_frame
from tenure.runtime.controller import finalizers
from tenure.runtime.controller.controller import Controller
from tenure.runtime.controller.stacks import where
from tenure.runtime.manager import Manager, T, run_manager
from tenure.runtime.program import command, installing, rights
from tenure.runtime.spec.declarations import name_of
from tenure.runtime.spec.options import Options
from tenure.runtime.webhooks import configurations
from tenure.runtime.webhooks.server import STAY_REGISTERED

__all__ = [
    "STAY_REGISTERED",
    "Failure",
    "Installation",
    "Options",
    "Probe",
    "T",
    "admin_kube",
    "blocking",
    "flags_set",
    "resends",
    "waiting_frame",
]

# The file that writes a controller's finalizer.
FINALIZER_FILE = finalizers.__file__


def admin_kube(client: Client, namespace: str) -> Kube:
    """Return a client like `ctx.kube` that may always write, and has a default namespace."""
    (state := TermState("")).deadline = inf
    access = Access(client, f"{namespace}/tenure", Tasks(), Taps())
    return Kube(
        Call(access, "trial", AsyncTerm(state, 0, "", asyncio.Event()), namespace=namespace)
    )


@contextmanager
def flags_set(manager: Manager, argv: Sequence[str]) -> Iterator[None]:
    """Give `manager.flags` the values that `main` would, and put the earlier ones back after."""
    before, parser = dict(vars(manager.flags)), manager._parser  # noqa: SLF001
    try:
        parsed = vars(parser.parse_args(argv, copy(manager.flags)))
    except TenureError as error:
        cause = str(error).removesuffix(f"; see '{parser.prog} --help'")
        raise TenureError(f"{cause}; give the trial the manager's flags as flags=[...]") from None
    for name, default in vars(command.new_parser().parse_args([])).items():
        if name not in before and parsed[name] != default:
            raise TenureError(f"a trial sets --{name.replace('_', '-')} itself; leave it out")
    vars(manager.flags).update({name: parsed[name] for name in before})
    try:
        yield
    finally:
        vars(manager.flags).update(before)


class Installation:
    """What a manager needs in a cluster in order to run in `namespace`, with webhooks at `url`."""

    def __init__(self, manager: Manager, namespace: str, url: str) -> None:
        manager.declarations.check()
        # Empty for all. If the manager names just one, `namespace` stands in for it.
        named = manager.declarations.namespaces
        self.watched = (namespace, *named) if named[1:] else (namespace,) * len(named)
        self._declarations = declared = replace(manager.declarations, namespaces=self.watched)
        self._namespace, self._url, self._lock = namespace, url, split_lock(declared.lock)[1]
        self.app, self.converts = app_name(self._lock), bool(declared.converted)
        self.has_webhooks = declared.has_webhooks
        self.secret = configurations.service_name(self.app)
        self.crds = installing.crds(declared, self.address)

    def webhooks(self, reviewed: Sequence[str]) -> list[Object]:
        """The configurations that have the writes in the `reviewed` namespaces sent here."""
        made = configurations.configurations(
            self._declarations.admissions, self.app, self._namespace, reviewed, self.address
        )
        return [configuration for _, configuration in made]

    def address(self, path: str) -> Object:
        return {"url": self._url + path}

    def grants(self) -> list[Grant]:
        return rights.rights(self._declarations, self._namespace, self._lock, mounted=False)

    def options(self, kubeconfig: str | os.PathLike[str] | None, context: str | None) -> Options:
        # There is no election, so the timings only say how long cancelled work may take to stop.
        return Options(
            lock=f"{self._namespace}/{self._lock}",
            leader_elect=False,
            lease_duration="24h",
            renew_deadline="1h",
            grace=0,
            watch_namespace=self.watched,
            kubeconfig=kubeconfig,
            context=context,
            webhook_listen=self._url.removeprefix("https://"),
        )


@dataclass(frozen=True)
class Pending:
    """An object that is to be reconciled again, after a `wait` and so many `failures` in a row."""

    controller: str
    key: str
    wait: float
    failures: int


class Probe(Taps):
    """One run of a manager, as the test kit sees it. A subclass overrides the taps."""

    def __init__(self, manager: Manager) -> None:
        super().__init__()
        self._manager = manager

    async def run(self, options: Options) -> None:
        await run_manager(self._manager, options, self)

    @property
    def _controllers(self) -> list[Controller]:
        return self._manager.replica.controllers if self._manager.replica else []

    def end_terms(self, reason: str) -> None:
        if replica := self._manager.replica:
            replica.end_terms(reason)

    def obstacle(self) -> str:
        """Why the replica will never work, if that is known."""
        for store in self._manager.replica.stores.values() if self._manager.replica else ():
            if store.failure or "forbidden" in store.problem:
                hint = "" if store.informers else ", as with Trial(..., crds=[PATH])"
                return (store.failure or store.problem) + hint
        return ""

    def unstarted(self) -> str:
        """What the replica waits for before it can work."""
        replica = self._manager.replica
        if not replica or not replica.replica_status().leader:
            webhooks = replica and replica.webhooks
            return (webhooks.problem if webhooks else "") or "the manager has not started"
        idle = (f"{c.name} has not started" for c in self._controllers if not c.workers.shifts)
        return next(idle, "")

    def running(self) -> str:
        """What is being reconciled, or is queued for it."""
        for controller in self._controllers:
            for key, job in controller.workers.jobs.items():
                place = where(job.task, job.threads.idents())
                return f"{controller.name} is still reconciling {key}, and waits {place}"
            if controller.workers.scheduler.depth:
                return f"{controller.name} has objects in its queue"
        return ""

    def in_background(self) -> str:
        """What else the replica has under way."""
        replica = self._manager.replica
        for schedule in replica.schedules if replica else ():
            if not schedule.resting or (not schedule.controller and schedule.forced):
                return f"the schedule {schedule.spec.name} is running"
        return "events are being posted" if replica and replica.access.recorder.backlog else ""

    def pending(self) -> Iterator[Pending]:
        now = asyncio.get_running_loop().time()
        for controller in self._controllers:
            for key, state in list(controller.workers.scheduler.pending()):
                wait = state.wait if state.due > now else 0
                yield Pending(controller.name, key, wait, state.failures)

    def force(self, pending: Pending, *, afresh: bool = False) -> None:
        """Reconcile an object now. With `afresh`, its failures so far no longer count."""
        (workers,) = (c.workers for c in self._controllers if c.name == pending.controller)
        if afresh:
            workers.scheduler.forget(pending.key, 0)
        workers.force(pending.key)

    def fire(self, what: object) -> None:
        """Bring forward the next slot of a schedule, given by its name or its function."""
        name = what if isinstance(what, str) else name_of(what)
        schedules = self._manager.replica.schedules if self._manager.replica else []
        for schedule in schedules:
            if name in (schedule.spec.name, name_of(schedule.spec.function)):
                for controller in self._controllers:
                    for key in (
                        controller.primary.entries if controller.spec is schedule.controller else ()
                    ):
                        schedule.forced.add(key)
                        controller.workers.force(key)
                schedule.forced.update([] if schedule.controller else [""])
                schedule.wake.set()
                return
        known = ", ".join(each.spec.name for each in schedules) or "none"
        raise TenureError(f"there is no schedule {name!r}; the manager has: {known}")

    def absent(self) -> list[str]:
        """The resources of the optional caches that follow nothing."""
        stores = self._manager.replica.stores if self._manager.replica else {}
        return [spec.resource for spec, store in stores.items() if not store.informers]

    def cached(self) -> dict[Selection, dict[str, str]]:
        """The version of each object in each cache."""
        running = self._manager.replica.access.informers.running if self._manager.replica else {}
        return {
            selection: {key: entry.resource_version for key, entry in informer.entries.items()}
            for selection, informer in running.items()
        }
