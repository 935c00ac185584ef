"""Runs a manager: carries out what `phases` decides, and tells it what has happened."""

import argparse
import asyncio
import signal
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from tenure.concurrency import Tasks, background_tasks
from tenure.election import clock
from tenure.election.campaign.report import STATUS
from tenure.election.flags import ElectionFlags
from tenure.election.roles import ReplicaStatus
from tenure.election.settings import Settings
from tenure.errors import LeadershipLost, TenureError
from tenure.inprocess.guard import TermGuard, exit_now
from tenure.inprocess.term import AsyncTerm
from tenure.kube.client import Client
from tenure.kube.config import load_config
from tenure.kube.discovery import Discovery
from tenure.log import log, log_to_stderr
from tenure.runtime import metrics
from tenure.runtime.ability import Assessor
from tenure.runtime.cache import Cache
from tenure.runtime.client.kube import ClusterAccess
from tenure.runtime.controller import Controller
from tenure.runtime.giving_way import offer_handover
from tenure.runtime.informer import Informers
from tenure.runtime.phases import Action, Phase, Phases
from tenure.runtime.recorder import Recorder
from tenure.runtime.work import TermWork
from tenure.runtime.workers import Workers

HANG_LIMIT = 60.0
LOST = 1
# How often the caches, the workers and the lock are looked at. A term's news comes at once.
REVIEW_PERIOD = 0.5


@dataclass
class Declarations:
    """All that was declared on a manager."""

    lock: str
    controllers: list[Controller] = field(default_factory=list)
    # Those that any reconciler may read.
    caches: list[Cache[Any]] = field(default_factory=list)
    # Each may refuse to start, or set up what the reconcilers need until the exit.
    preparations: list[Callable[[Client, AsyncExitStack], Awaitable[None]]] = field(
        default_factory=list
    )


async def run_manager(plan: Declarations, args: argparse.Namespace) -> int:
    flags = ElectionFlags(args, plan.lock)
    config = load_config(args.kubeconfig, args.context, args.server)
    settings = flags.settings(config)
    STATUS.labels(settings.name)
    async with Client(config) as client, AsyncExitStack() as stack:

        def count(method: str, code: int) -> None:
            host = client.last_server.partition("://")[2].partition("/")[0]
            metrics.REQUESTS.labels(code, method, host).inc()

        client.on_answer = count
        if not config.in_cluster:
            await client.request("GET", "/version", timeout=15)
        for prepare in plan.preparations:
            await prepare(client, stack)
        log_to_stderr(args.log_format)
        guard = TermGuard(
            config if args.leader_elect else None, settings, exit_on_overrun=args.leader_elect
        )
        rejoin = args.on_loss == "rejoin"
        phases = Phases(settings.timings, flags.grace, rejoin=rejoin, election=args.leader_elect)
        replica = ManagerRunner(plan, client, guard, phases)
        if args.listen:
            from tenure.election.status import application, parse_address, serve

            app = application(replica, replica.problem)
            await stack.enter_async_context(serve(app, parse_address(args.listen)))
        try:
            return await replica.run()
        except ExceptionGroup as errors:
            first: Exception = errors
            while isinstance(first, ExceptionGroup):
                first = first.exceptions[0]
            if isinstance(first, TenureError):
                raise first from None
            raise


class ManagerRunner:
    """A manager's main loop, which drives `Phases`."""

    def __init__(
        self, plan: Declarations, client: Client, guard: TermGuard, phases: Phases
    ) -> None:
        self.settings: Settings = guard.settings
        self._plan = plan
        self._client = client
        self._guard = guard
        self._phases = phases
        self._caches = list(
            dict.fromkeys([*plan.caches, *(c for k in plan.controllers for c in k.caches)])
        )
        self._assessor = Assessor(self.settings, plan.controllers, self._caches)
        self._recorder = Recorder(client, self.settings.name)
        self._wake = asyncio.Event()
        self._joined = False
        # These are set by `run`, and for each term.
        self._connection: ClusterAccess
        self._work: TermWork

    def replica_status(self) -> ReplicaStatus:
        return self._guard.replica_status()

    def problem(self) -> str:
        """Why this replica is not ready, apart from the lock. Empty if it is."""
        if self._assessor.problem:
            return self._assessor.problem
        return "; ".join(each.stuck_message for each in self._plan.controllers if each.stuck)

    async def run(self) -> int:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._signalled)
        self._guard.attach(loop, self._wake.set, HANG_LIMIT, drains=True)
        async with background_tasks() as tasks:
            discovery, informers = Discovery(self._client), Informers(self._client, tasks)
            self._connection = ClusterAccess(self._client, discovery, informers)
            tasks.spawn(self._recorder.run())
            for cache in self._caches:
                connecting = tasks.spawn(cache._connect(discovery, informers))
                connecting.add_done_callback(lambda _: self._wake.set())
            for controller in self._plan.controllers:
                tasks.spawn(controller.connect())
            try:
                # Even after a failure, the work has stopped by the end of this block.
                async with background_tasks() as work:
                    await self._drive(work)
            finally:
                if self._joined:
                    await asyncio.wrap_future(self._guard.finish())
            await self._recorder.flush()
        if self._phases.failed:
            log.warning("leader election lost; exiting")
        return LOST if self._phases.failed else 0

    def _signalled(self) -> None:
        self._phases.signalled()
        self._wake.set()

    async def _drive(self, tasks: Tasks) -> None:
        while True:
            self._wake.clear()
            self._observe(now := clock.now())
            for action in self._phases.advance(now):
                await self._carry_out(action, tasks)
            if self._phases.phase is Phase.DONE:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(min(self._phases.wake_at - now, REVIEW_PERIOD)):
                    await self._wake.wait()

    def _observe(self, now: float) -> None:
        guard, phases, replica_status = self._guard, self._phases, self._guard.replica_status()
        phases.assessed(now, self._assessor.assess(now))
        phases.saw_lock(now, vacant=replica_status.ready and not replica_status.leader)
        if replica_status.ready:
            self._assessor.announce(guard.warn)
        if guard.won.done():
            # Raises if the election has failed.
            guard.won.result()
            phases.saw_term(handing_over=guard.draining, lost=guard.lost)

    async def _carry_out(self, action: Action, tasks: Tasks) -> None:
        guard = self._guard
        match action:
            case Action.JOIN:
                self._joined = True
                guard.start()
                self._wake_when_won()
            case Action.CAMPAIGN | Action.STAND_ASIDE:
                guard.set_eligible(action is Action.CAMPAIGN)
            case Action.START_WORK:
                plan = self._plan
                self._work = TermWork(guard, plan.controllers, plan.caches, self._new_workers)
                checks = tasks.spawn(self._client.check_backends())
                working = tasks.spawn(self._run_work(self._work))
                working.add_done_callback(lambda _: checks.cancel())
            case Action.OFFER_HANDOVER:
                tasks.spawn(offer_handover(self._client, self.settings))
            case Action.STEP_DOWN:
                log.warning(
                    "stepping down from %s, since no controller can run", self.settings.lock
                )
            case Action.DRAIN:
                self._work.drain()
            case Action.CANCEL:
                self._work.cancel()
            case Action.ABORT:
                exit_now(
                    "a cancelled reconcile, or a thread that it started, did not stop, so the "
                    "process exits without releasing the lock. Let asyncio.CancelledError through, "
                    "call ctx.term.check() in threads, or raise --grace"
                )
            case Action.REJOIN:
                if self._phases.lost:
                    log.warning("leader election lost; standing by")
                await asyncio.wrap_future(guard.rejoin())
                self._wake_when_won()

    def _wake_when_won(self) -> None:
        loop = asyncio.get_running_loop()
        self._guard.won.add_done_callback(lambda _: loop.call_soon_threadsafe(self._wake.set))

    async def _run_work(self, work: TermWork) -> None:
        # If the term has expired already, the election is about to report it as lost.
        with suppress(LeadershipLost):
            self._guard.enter()
            await work.run()
        self._phases.work_stopped()
        self._wake.set()

    def _new_workers(self, controller: Controller, term: AsyncTerm) -> Workers:
        return Workers(controller, self._connection, self._recorder, term, self.settings.name)
