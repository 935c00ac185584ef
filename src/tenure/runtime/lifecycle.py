"""A manager from start to exit.

endpoints up -> caches in sync -> campaign -> [term: workers] -> stand by again
on SIGTERM or a handover: no new reconciles, running ones drain, the lock is released
on loss: running reconciles are cancelled
"""

import argparse
import asyncio
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from tenure.election.flags import ElectionFlags
from tenure.election.hold import Hold
from tenure.election.report import STATUS
from tenure.election.roles import Standing
from tenure.election.settings import Settings
from tenure.election.term import AsyncTerm
from tenure.errors import LeadershipLost, TenureError
from tenure.kube.client import Client
from tenure.kube.config import load_config
from tenure.kube.discovery import Discovery
from tenure.log import log, log_to_stderr
from tenure.runtime import metrics
from tenure.runtime.cache import Cache
from tenure.runtime.controller import Controller
from tenure.runtime.informer import Informers
from tenure.runtime.kube import Connection
from tenure.runtime.recorder import Recorder
from tenure.runtime.shift import Shift
from tenure.runtime.tasks import background_tasks, first_of

HANG_LIMIT = 60.0
LOST = 1


@dataclass
class Plan:
    lock: str
    controllers: list[Controller] = field(default_factory=list)
    # Those that any reconciler may read.
    caches: list[Cache[Any]] = field(default_factory=list)
    # Each may refuse to start, or set up what the reconcilers need until the exit.
    preparations: list[Callable[[Client, AsyncExitStack], Awaitable[None]]] = field(
        default_factory=list
    )


async def run_manager(plan: Plan, args: argparse.Namespace) -> int:
    flags = ElectionFlags(args, plan.lock)
    config = load_config(args.kubeconfig, args.context)
    settings = flags.settings(config)
    STATUS.labels(settings.name)
    host = config.server.partition("://")[2].partition("/")[0]
    async with Client(config) as client, AsyncExitStack() as stack:
        client.on_answer = lambda method, code: metrics.REQUESTS.labels(code, method, host).inc()
        if not config.in_cluster:
            await client.request("GET", "/version", timeout=15)
        for prepare in plan.preparations:
            await prepare(client, stack)
        log_to_stderr(args.log_format)
        hold = Hold(
            config if args.leader_elect else None, settings, exit_on_overrun=args.leader_elect
        )
        replica = Replica(plan, client, hold, flags.grace, rejoin=args.on_loss == "rejoin")
        if args.listen:
            from tenure.election.status import application, parse_address, serve

            await stack.enter_async_context(serve(application(replica), parse_address(args.listen)))
        try:
            return await replica.run()
        except ExceptionGroup as errors:
            if isinstance(errors.exceptions[0], TenureError):
                raise errors.exceptions[0] from None
            raise


class Replica:
    def __init__(self, plan: Plan, client: Client, hold: Hold, grace: float, rejoin: bool) -> None:
        self.settings: Settings = hold.settings
        self._plan = plan
        self._client = client
        self._hold = hold
        self._grace = grace
        self._rejoin = rejoin
        self._caches = list(
            dict.fromkeys([*plan.caches, *(c for k in plan.controllers for c in k.caches)])
        )
        self._recorder = Recorder(client, self.settings.name)
        self._stop = asyncio.Event()
        # Of the running term: take no new work; and cancel what is running.
        self._drain, self._over = asyncio.Event(), asyncio.Event()

    def standing(self) -> Standing:
        standing = self._hold.standing()
        synced = all(controller.connected.is_set() for controller in self._plan.controllers)
        return replace(standing, ready=standing.ready and synced)

    async def run(self) -> int:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._signalled)
        async with background_tasks() as tasks:
            connection = Connection(
                self._client, Discovery(self._client), Informers(self._client, tasks)
            )
            tasks.spawn(self._recorder.run())
            for cache in self._caches:
                tasks.spawn(cache._connect(connection.discovery, connection.informers))
            for controller in self._plan.controllers:
                tasks.spawn(controller.connect(self._plan.caches))
            # A replica with cold caches must not win against a warm one.
            await first_of(self._stop.wait(), self._caches_settled())
            status = 0 if self._stop.is_set() else await self._campaign(connection)
            await self._recorder.flush()
        return status

    async def _caches_settled(self) -> None:
        for cache in self._caches:
            await cache._settled.wait()

    def _signalled(self) -> None:
        if self._stop.is_set():
            self._over.set()
        self._stop.set()

    async def _campaign(self, connection: Connection) -> int:
        hold = self._hold
        hold.attach(asyncio.get_running_loop(), self._news, HANG_LIMIT, drains=True)
        hold.start()
        try:
            while True:
                await first_of(self._stop.wait(), asyncio.wrap_future(hold.won))
                if self._stop.is_set():
                    return 0
                with suppress(LeadershipLost):
                    await self._lead(connection, hold.won.result())
                if self._stop.is_set():
                    return 0
                if not hold.validity.remaining():
                    log.warning(
                        "leader election lost; %s", "standing by" if self._rejoin else "exiting"
                    )
                    if not self._rejoin:
                        return LOST
                await asyncio.wrap_future(hold.rejoin())
        finally:
            await asyncio.wrap_future(hold.finish())

    def _news(self) -> None:
        """Read from the hold and not passed in, since it may arrive after its term is gone."""
        if self._hold.won.done() and self._hold.draining:
            self._drain.set()
        if self._hold.won.done() and not self._hold.validity.remaining():
            self._over.set()

    async def _lead(self, connection: Connection, token: int) -> None:
        self._drain, self._over = asyncio.Event(), asyncio.Event()
        self._news()
        self._hold.enter()
        term = AsyncTerm(self._hold.validity, token, self.settings.holder, self._over)
        shifts: list[Shift] = []

        async def work(controller: Controller) -> None:
            await first_of(controller.caught_up(self._plan.caches), self._drain.wait())
            if not self._drain.is_set():
                shifts.append(
                    Shift(controller, connection, self._recorder, term, self.settings.name)
                )
                await shifts[-1].run()

        # Leaving this block cancels the workers and waits for them. Only then is the lock let go.
        async with AsyncExitStack() as afterwards, background_tasks() as tasks:
            running = [tasks.spawn(work(controller)) for controller in self._plan.controllers]
            try:
                await first_of(self._stop.wait(), self._drain.wait(), self._over.wait())
            finally:
                self._drain.set()
                for shift in shifts:
                    shift.queue.close()
            if running and not self._over.is_set():
                await first_of(asyncio.wait(running), self._over.wait(), asyncio.sleep(self._grace))
            # The hold ends work that outlasts its term, but this term is still being renewed.
            if term.remaining:
                allowance = self.settings.timings.stop_allowance
                afterwards.callback(asyncio.get_running_loop().call_later(allowance, _abort).cancel)


def _abort() -> None:
    log.critical(
        "a cancelled reconcile did not stop, so the process exits without releasing the lock. "
        "Let asyncio.CancelledError through, or raise --grace"
    )
    os._exit(LOST)
