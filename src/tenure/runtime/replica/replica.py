"""Runs a manager: its lifespans, caches and webhooks, and a `Leadership` for each of its elections."""

import argparse
import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tenure.concurrency import Tasks, run_to_end
from tenure.election import clock
from tenure.election.campaign.report import STATUS
from tenure.election.flags import ElectionFlags
from tenure.election.roles import ReplicaStatus
from tenure.election.settings import Settings
from tenure.errors import LeadershipLost, TenureError
from tenure.inprocess.buckets import bucket_guards
from tenure.inprocess.guard import TermGuard
from tenure.inprocess.term import AsyncTerm
from tenure.kube.client import Client
from tenure.kube.config import Config, load_config
from tenure.kube.discovery import Discovery
from tenure.log import log
from tenure.runtime.cache.informers import Informers
from tenure.runtime.cache.store import Reads
from tenure.runtime.client.events import Recorder
from tenure.runtime.client.kube import Kube
from tenure.runtime.client.ownership import Writer
from tenure.runtime.client.requests import ClusterAccess, Requests
from tenure.runtime.context.context import Context
from tenure.runtime.controller import metrics
from tenure.runtime.controller.controller import Controller
from tenure.runtime.controller.workers import Workers
from tenure.runtime.replica.hooks import enter_lifespan, name_of
from tenure.runtime.replica.leadership import Leadership
from tenure.runtime.replica.phases import Phases
from tenure.runtime.replica.readiness import Readiness
from tenure.runtime.replica.term_work import TermWork
from tenure.runtime.spec.declarations import Declarations

if TYPE_CHECKING:
    from tenure.runtime.webhooks.server import WebhookServer

OVERRUN_ADVICE = (
    "To sit at a breakpoint, run one replica with --leader-elect=false. Otherwise, move blocking "
    "calls to a plain def or a thread, and call ctx.term.check() there"
)
# How often the caches, the workers and the locks are checked. The start or end of a term wakes its
# seat at once.
REVIEW_PERIOD = 0.5


async def run_manager(
    declarations: Declarations,
    options: argparse.Namespace,
    new_client: Callable[[Config], Client] = Client,
    on_start: Callable[["Replica"], None] = lambda _: None,
) -> None:
    """Connect to the cluster and run until cancelled. `options` has the election's flags."""
    flags = ElectionFlags(options, declarations.lock)
    shards = flags.shards(declarations.shards)
    if options.listen:
        # Imported late, because a manager without endpoints need not load the web server.
        from tenure.election.status import application, parse_address, serve

        address = parse_address(options.listen)
    config = load_config(options.kubeconfig, options.context, options.server)
    settings, election = replace(flags.settings(config), shards=shards), options.leader_elect
    STATUS.labels(settings.name)
    async with new_client(config) as client, AsyncExitStack() as stack:

        def count(method: str, code: int) -> None:
            metrics.requests(code, method, client.last_server).inc()

        client.on_answer = count
        if not config.in_cluster:
            await client.request("GET", "/version", timeout=15)
        if shards > 1:
            guards = bucket_guards(config, settings, OVERRUN_ADVICE)
        else:
            cluster = config if election else None
            guards = [TermGuard(cluster, settings, exit_on_overrun=election, advice=OVERRUN_ADVICE)]
        rules = {"rejoin": options.on_loss == "rejoin", "election": election, "bucket": shards > 1}
        seats = [
            Leadership(guard, Phases(settings.timings, flags.grace, **rules), clock.now)
            for guard in guards
        ]
        runner = Replica(declarations, client, settings, seats)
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


class Replica:
    """One run of a manager: its lifespans, its caches, and the seats that share them."""

    def __init__(
        self,
        declarations: Declarations,
        client: Client,
        settings: Settings,
        seats: list[Leadership],
        now: Callable[[], float] = clock.now,
    ) -> None:
        self.settings = settings
        self._declarations = declarations
        self._client = client
        self._seats = seats
        self._now = now
        self._assessor = Readiness(self.settings, declarations.controllers, declarations.caches)
        self.recorder = Recorder(client, self.settings.name)
        # These tasks follow the cluster and record events, whether or not this replica leads.
        self._background = Tasks()
        self.informers = Informers(client, self._background)
        self._access = ClusterAccess(client, Discovery(client), self.informers, settings.lock)
        self._wake = asyncio.Event()
        self._lost: LeadershipLost | None = None
        self.webhooks: WebhookServer | None = None
        for schedule in declarations.schedules:
            schedule.settings = self.settings
        for controller in declarations.controllers:
            controller.shards = len(seats)

    def replica_status(self) -> ReplicaStatus:
        """The holder of bucket 0 counts as the leader."""
        statuses = [seat.guard.replica_status() for seat in self._seats]
        ready, healthy = all(s.ready for s in statuses), all(s.healthy for s in statuses)
        return replace(statuses[0], ready=ready, healthy=healthy)

    def end_terms(self, reason: str) -> None:
        """Have every check of the term fail from now on. Any thread may call this."""
        for seat in self._seats:
            seat.guard.term_state.end(reason)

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
            # The seats have a task of their own, so that a cancellation can become a drain.
            await run_to_end(asyncio.create_task(self._serve()), self._asked_to_stop)
            if self._lost:
                raise self._lost

    def _asked_to_stop(self) -> None:
        for seat in self._seats:
            seat.phases.signalled()
            seat.wake.set()

    async def _serve(self) -> None:
        try:
            async with self._background as tasks:
                self._connect(tasks)
                tasks.spawn(self._review(tasks))
                async with asyncio.TaskGroup() as seats:
                    for bucket in range(len(self._seats)):
                        seats.create_task(self._sit(bucket))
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

    async def _review(self, tasks: Tasks) -> None:
        """Judge the caches for all seats, and look for silent API servers while any seat works."""
        checks: asyncio.Task[None] | None = None
        while True:
            self._wake.clear()
            self._assessor.assess(self._now())
            for seat in self._seats:
                seat.wake.set()
            working = any(seat.working for seat in self._seats)
            if working and not checks:
                checks = tasks.spawn(self._client.check_backends())
            elif checks and not working:
                checks.cancel()
                checks = None
            with suppress(TimeoutError):
                async with asyncio.timeout(REVIEW_PERIOD):
                    await self._wake.wait()

    async def _sit(self, bucket: int) -> None:
        seat = self._seats[bucket]
        await seat.run(self._client, self._assessor, partial(self._new_work, bucket))
        if seat.phases.failed and not self._lost:
            self._lost = seat.guard.term_state.loss()
            self._asked_to_stop()

    def _new_work(self, bucket: int) -> TermWork:
        def new_workers(controller: Controller, term: AsyncTerm) -> Workers:
            name = self.settings.name
            return Workers(controller, self._access, self.recorder, term, name, bucket)

        if self.webhooks and not bucket:
            self.webhooks.wake.set()
        guard = self._seats[bucket].guard
        return TermWork(guard, self._declarations, new_workers, self._new_context, bucket)

    def _new_context(
        self, name: str, term: AsyncTerm | None = None, reads: Reads | None = None
    ) -> Context:
        writer, caches = Writer(self.settings.name, name), (reads or Reads()).caches
        requests = Requests(self._access, term.check if term else None, writer, lambda: caches)
        return Context(Kube(requests), term, self.recorder)
