"""One run of a manager: its lifespans, caches and webhooks, and its part in each election."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from tenure.concurrency import Tasks, first_of, run_to_end
from tenure.election import clock
from tenure.election.campaign.report import STATUS
from tenure.election.core.record import EVERYWHERE
from tenure.election.roles import ReplicaStatus
from tenure.election.settings import Settings, parse_address
from tenure.errors import LeadershipLost, TenureError
from tenure.inprocess.buckets import bucket_guards
from tenure.inprocess.guard import TermGuard
from tenure.kube.client import Client
from tenure.runtime.cache.store import Store
from tenure.runtime.client.access import Access, Taps
from tenure.runtime.client.call import Call
from tenure.runtime.controller import metrics
from tenure.runtime.controller.controller import Controller
from tenure.runtime.replica.hooks import enter_lifespan
from tenure.runtime.replica.leadership import Leadership
from tenure.runtime.replica.phases import Ability, Phase, Phases
from tenure.runtime.replica.readiness import Readiness
from tenure.runtime.replica.term_work import Duties
from tenure.runtime.schedules.running import Schedule
from tenure.runtime.spec.declarations import Declarations, name_of
from tenure.runtime.spec.options import Options

if TYPE_CHECKING:
    from tenure.runtime.webhooks.server import WebhookServer

OVERRUN_ADVICE = (
    "To sit at a breakpoint, run one replica with --leader-elect=false. Otherwise, move blocking "
    "calls to a plain def or a thread, and call ctx.term.check() there"
)
# How often the caches, the workers and the locks are checked. The start or end of a term is seen
# at once.
REVIEW_PERIOD = 0.5


class Replica:
    """All that exists only while a manager runs. It is built from the frozen declarations."""

    def __init__(
        self,
        declarations: Declarations,
        options: Options,
        settings: Settings,
        client: Client,
        guards: list[TermGuard],
        taps: Taps,
        now: Callable[[], float] = clock.now,
    ) -> None:
        self.settings, self.loop = settings, asyncio.get_running_loop()
        self._declarations, self._options, self._now = declarations, options, now
        # These tasks follow the cluster and record events, whether or not this replica leads.
        self._background = Tasks()
        self.access = access = Access(client, settings.lock, self._background, taps)
        self.stores = stores = {
            spec: Store(spec, access.function_failed) for spec in declarations.caches
        }
        self.schedules = [Schedule(each, stores, access) for each in declarations.schedules]
        specs = [*declarations.controllers, *filter(None, (s.controller for s in self.schedules))]
        self.controllers = [Controller(spec, stores, access, len(guards)) for spec in specs]
        self.webhooks: WebhookServer | None = None
        self._readiness = Readiness(settings, self.controllers, list(stores.values()))
        shared = [stores[spec] for spec in declarations.shared_caches]
        duties = Duties(
            access,
            self.controllers,
            shared,
            declarations.leader_tasks,
            self.schedules,
            options.leader_elect,
        )
        rules = {"rejoin": options.on_loss == "rejoin", "election": options.leader_elect}
        rules["bucket"] = len(guards) > 1
        self._leaderships = [
            Leadership(
                guard, Phases(settings.timings, options.grace_seconds, **rules), duties, n, now
            )
            for n, guard in enumerate(guards)
        ]
        self._wake = asyncio.Event()
        self._lost: LeadershipLost | None = None

    @classmethod
    def of(cls, declarations: Declarations, options: Options, taps: Taps) -> Self:
        """Read the credentials, and return a replica that has not sent anything yet."""
        declarations.check()
        if options.listen:
            parse_address(options.listen)
        config, election = options.config(), options.leader_elect
        settings = replace(options.settings(config), shards=options.buckets)
        if declarations.caches:
            settings = replace(settings, scope=tuple(options.namespaces or [EVERYWHERE]))
        STATUS.labels(settings.name)
        if options.buckets > 1:
            guards = bucket_guards(config, settings, OVERRUN_ADVICE)
        else:
            cluster = config if election else None
            guards = [TermGuard(cluster, settings, exit_on_overrun=election, advice=OVERRUN_ADVICE)]
        return cls(declarations, options, settings, Client(config), guards, taps)

    def replica_status(self) -> ReplicaStatus:
        """The holder of bucket 0 counts as the leader."""
        statuses = [each.guard.replica_status() for each in self._leaderships]
        ready, healthy = all(s.ready for s in statuses), all(s.healthy for s in statuses)
        return replace(statuses[0], ready=ready, healthy=healthy)

    def end_terms(self, reason: str) -> None:
        """Have every check of the term fail from now on. Any thread may call this."""
        for each in self._leaderships:
            each.guard.term_state.end(reason)

    def problem(self) -> str:
        """Why this replica is not ready, apart from the lock. Empty if nothing else is wrong."""
        stuck = [each.stuck for each in self.controllers] + [each.stuck for each in self.schedules]
        return self._readiness.problem or "; ".join(filter(None, stuck))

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
        options, declarations = self._options, self._declarations
        async with self.access.client as client, AsyncExitStack() as stack:
            client.on_answer = lambda method, code: metrics.requests(
                code, method, client.last_server
            ).inc()
            if not client.config.in_cluster:
                await client.request("GET", "/version", timeout=15)
            if declarations.has_webhooks:
                from tenure.runtime.webhooks.server import WebhookServer

                self.webhooks = WebhookServer(declarations, options, self.access)
            if options.listen:
                # Imported late, because a manager without endpoints need not load the web server.
                from tenure.election.status import application, serve

                app = application(self, self.problem, self.webhook_problem)
                await stack.enter_async_context(serve(app, parse_address(options.listen)))
            for lifespan in declarations.lifespans:
                call = Call(self.access, name_of(lifespan))
                await stack.enter_async_context(enter_lifespan(lifespan, call))
            if self.webhooks:
                await stack.enter_async_context(self.webhooks.serving())
            # The work has a task of its own, so that a cancellation can become a drain.
            await run_to_end(asyncio.create_task(self._serve()), self._asked_to_stop)
            if self._lost:
                raise self._lost

    def _asked_to_stop(self) -> None:
        for each in self._leaderships:
            each.phases.signalled()
            each.wake.set()

    async def _serve(self) -> None:
        access = self.access
        try:
            async with self._background as tasks:
                tasks.spawn(access.recorder.run())
                for store in self.stores.values():
                    namespaces = self._options.namespaces
                    tasks.spawn(store.fill(access.discovery, access.informers, namespaces))
                    filled = tasks.spawn(first_of(store.filled.wait()))
                    filled.add_done_callback(lambda _: self._wake.set())
                for controller in self.controllers:
                    tasks.spawn(controller.connect())
                tasks.spawn(self._review(tasks))
                async with asyncio.TaskGroup() as elections:
                    for leadership in self._leaderships:
                        elections.create_task(self._take_part(leadership))
                await access.recorder.flush()
        except ExceptionGroup as errors:
            first: Exception = errors
            while isinstance(first, ExceptionGroup):
                first = first.exceptions[0]
            if isinstance(first, TenureError):
                raise first from None
            raise

    async def _review(self, tasks: Tasks) -> None:
        """Judge the caches for all elections, and look for silent API servers while working."""
        checks: asyncio.Task[None] | None = None
        while True:
            self._wake.clear()
            before = self._readiness.ability
            steady = self._readiness.assess(self._now()) is before is Ability.ALL
            for each in self._leaderships:
                # An able leader has nothing to decide until its election interrupts it.
                if not steady or each.phases.phase is not Phase.LEADING:
                    each.wake.set()
            working = any(each.working for each in self._leaderships)
            if working and not checks:
                checks = tasks.spawn(self.access.client.check_backends())
            elif checks and not working:
                checks.cancel()
                checks = None
            timer = self.loop.call_later(REVIEW_PERIOD, self._wake.set)
            await self._wake.wait()
            timer.cancel()

    async def _take_part(self, leadership: Leadership) -> None:
        def on_term(leading: bool) -> None:
            if self.webhooks and leadership is self._leaderships[0]:
                self.webhooks.set_leading(leading)

        await leadership.run(self._readiness, on_term)
        if leadership.phases.failed and not self._lost:
            self._lost = leadership.guard.term_state.loss()
            self._asked_to_stop()
