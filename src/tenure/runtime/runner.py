"""Runs a manager: carries out what `phases` decides, and tells it what has happened."""

import argparse
import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING

from tenure.concurrency import Tasks, run_to_end
from tenure.election import clock
from tenure.election.campaign.report import STATUS
from tenure.election.flags import ElectionFlags
from tenure.election.roles import ReplicaStatus
from tenure.election.settings import Settings
from tenure.errors import LeadershipLost, TenureError
from tenure.inprocess.guard import TermGuard, exit_now
from tenure.inprocess.term import AsyncTerm
from tenure.kube.client import Client
from tenure.kube.config import Config, load_config
from tenure.kube.discovery import Discovery
from tenure.log import log
from tenure.runtime import metrics
from tenure.runtime.ability import Assessor
from tenure.runtime.cache import Reads
from tenure.runtime.client.kube import Kube
from tenure.runtime.client.ownership import Writer
from tenure.runtime.client.requests import ClusterAccess, Requests
from tenure.runtime.context import Context
from tenure.runtime.controller import Controller
from tenure.runtime.declarations import Declarations
from tenure.runtime.giving_way import offer_handover
from tenure.runtime.hooks import enter_lifespan, name_of
from tenure.runtime.informers import Informers
from tenure.runtime.phases import Action, Phase, Phases
from tenure.runtime.recorder import Recorder
from tenure.runtime.work import TermWork
from tenure.runtime.workers import Workers

if TYPE_CHECKING:
    from tenure.runtime.webhooks.server import WebhookServer

HANG_LIMIT = 60.0
OVERRUN_ADVICE = (
    "To sit at a breakpoint, run one replica with --leader-elect=false. Otherwise, move blocking "
    "calls to a plain def or a thread, and call ctx.term.check() there"
)
# How often the main loop checks the caches, the workers and the lock. The start or end of a term
# wakes the loop at once.
REVIEW_PERIOD = 0.5


async def run_manager(
    declarations: Declarations,
    options: argparse.Namespace,
    new_client: Callable[[Config], Client] = Client,
    on_start: Callable[["ManagerRunner"], None] = lambda _: None,
) -> None:
    """Connect to the cluster and run until cancelled. `options` has the election's flags."""
    flags = ElectionFlags(options, declarations.lock)
    if options.listen:
        # Imported late, because a manager without endpoints need not load the web server.
        from tenure.election.status import application, parse_address, serve

        address = parse_address(options.listen)
    config = load_config(options.kubeconfig, options.context, options.server)
    settings, election = flags.settings(config), options.leader_elect
    STATUS.labels(settings.name)
    async with new_client(config) as client, AsyncExitStack() as stack:

        def count(method: str, code: int) -> None:
            host = client.last_server.partition("://")[2].partition("/")[0]
            metrics.REQUESTS.labels(code, method, host).inc()

        client.on_answer = count
        if not config.in_cluster:
            await client.request("GET", "/version", timeout=15)
        guard = TermGuard(
            config if election else None, settings, exit_on_overrun=election, advice=OVERRUN_ADVICE
        )
        rejoin = options.on_loss == "rejoin"
        phases = Phases(settings.timings, flags.grace, rejoin=rejoin, election=election)
        runner = ManagerRunner(declarations, client, guard, phases)
        if declarations.has_webhooks and (options.webhook_listen or config.in_cluster):
            from tenure.runtime.webhooks.server import WebhookServer

            runner.webhooks = WebhookServer(declarations, client, settings, options)
        elif declarations.has_webhooks:
            log.warning("webhooks are not served; give --webhook-listen, as in 127.0.0.1:9443")
        if options.listen:
            app = application(runner, runner.problem, runner.webhook_problem)
            await stack.enter_async_context(serve(app, address))
        on_start(runner)
        await runner.run()


class ManagerRunner:
    """One run of a manager: its lifespans, its caches, and the main loop that drives `Phases`."""

    def __init__(
        self,
        declarations: Declarations,
        client: Client,
        guard: TermGuard,
        phases: Phases,
        now: Callable[[], float] = clock.now,
    ) -> None:
        self.settings: Settings = guard.settings
        self._declarations = declarations
        self._client = client
        self._guard = guard
        self._phases = phases
        self._now = now
        self._assessor = Assessor(self.settings, declarations.controllers, declarations.caches)
        self.recorder = Recorder(client, self.settings.name)
        # These tasks follow the cluster and record events, whether or not this replica leads.
        self._background = Tasks()
        self.informers = Informers(client, self._background)
        self._access = ClusterAccess(client, Discovery(client), self.informers)
        self._wake = asyncio.Event()
        self._joined = False
        self.webhooks: WebhookServer | None = None
        for schedule in declarations.schedules:
            schedule.settings = self.settings
        # Set at the start of each term.
        self._work: TermWork

    def replica_status(self) -> ReplicaStatus:
        return self._guard.replica_status()

    def end_terms(self, reason: str) -> None:
        """Have every check of the term fail from now on. Any thread may call this."""
        self._guard.term_state.end(reason)

    def problem(self) -> str:
        """Why this replica is not ready, apart from the lock. Empty if nothing else is wrong."""
        stuck = (each.stuck_message for each in self._declarations.controllers if each.stuck)
        return self._assessor.problem or "; ".join(stuck)

    def webhook_problem(self) -> str:
        """Why this replica should not be sent webhook calls. Empty if it should.

        A replica that cannot reconcile stays out while another leads, which holds up a rollout of
        a broken release. With no such leader it stays in, since its caches may need a conversion.
        """
        leader = self.replica_status().leader
        relieved = leader and leader != self.settings.holder
        return (self.webhooks.problem if self.webhooks else "") or (
            self.problem() if relieved else ""
        )

    async def run(self) -> None:
        """Run until cancelled, or raise `LeadershipLost` if a lost term ends the run."""
        async with AsyncExitStack() as stack:
            for lifespan in self._declarations.lifespans:
                context = self._new_context(name_of(lifespan))
                await stack.enter_async_context(enter_lifespan(lifespan, context))
            if self.webhooks:
                await stack.enter_async_context(
                    self.webhooks.serving(
                        self._new_context, lambda: self.replica_status().token is not None
                    )
                )
            # The main loop has a task of its own, so that a cancellation can become a drain.
            await run_to_end(asyncio.create_task(self._serve()), self._asked_to_stop)
            if self._phases.failed:
                raise self._guard.term_state.loss()

    def _asked_to_stop(self) -> None:
        self._phases.signalled()
        self._wake.set()

    async def _serve(self) -> None:
        self._guard.attach(asyncio.get_running_loop(), self._wake.set, HANG_LIMIT, drains=True)
        try:
            async with self._background as tasks:
                self._connect(tasks)
                try:
                    # Even after a failure, the work has stopped by the end of this block.
                    async with Tasks() as work:
                        await self._drive(work)
                finally:
                    if self._joined:
                        await run_to_end(asyncio.wrap_future(self._guard.finish()))
                await self.recorder.flush()
        except ExceptionGroup as errors:
            first: Exception = errors
            while isinstance(first, ExceptionGroup):
                first = first.exceptions[0]
            if isinstance(first, TenureError):
                raise first from None
            raise

    def _connect(self, tasks: Tasks) -> None:
        tasks.spawn(self.recorder.run())
        for cache in self._declarations.caches:
            access, namespaces = self._access, self._declarations.namespaces
            connecting = tasks.spawn(cache._connect(access.discovery, access.informers, namespaces))
            connecting.add_done_callback(lambda _: self._wake.set())
        for controller in self._declarations.controllers:
            tasks.spawn(controller.connect())

    async def _drive(self, tasks: Tasks) -> None:
        while True:
            self._wake.clear()
            self._observe(now := self._now())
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
                self._work = TermWork(
                    guard, self._declarations, self._new_workers, self._new_context
                )
                if self.webhooks:
                    self.webhooks.wake.set()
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
        return Workers(controller, self._access, self.recorder, term, self.settings.name)

    def _new_context(
        self, name: str, term: AsyncTerm | None = None, reads: Reads | None = None
    ) -> Context:
        writer, caches = Writer(self.settings.name, name), (reads or Reads()).caches
        requests = Requests(self._access, term.check if term else None, writer, lambda: caches)
        return Context(Kube(requests), term, self.recorder)
