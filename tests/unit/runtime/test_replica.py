"""A manager's main loop and hooks, with a scripted election and a clock that the test moves."""

import asyncio
import threading
from concurrent.futures import Future
from math import inf

import pytest
from support.scripted import ScriptedClient, ScriptedWatches

import tenure
from tenure.election.core.notes import Notes
from tenure.election.core.timings import PRESETS
from tenure.election.roles import ReplicaStatus
from tenure.election.settings import Settings
from tenure.inprocess.term import TermState
from tenure.inprocess.threads import Threads
from tenure.runtime.replica.replica import Replica
from tenure.runtime.spec.options import Options

GRACE = 25


class ScriptedGuard:
    """Stands in for `TermGuard`. The test grants and ends its terms."""

    settings = Settings("ns", "job", PRESETS["kubernetes"], "me")

    def __init__(self, story):
        self._story, self.notes = story, Notes()
        self._await_a_term()

    def _await_a_term(self):
        self.won, self.term_state, self.threads = Future(), TermState("ns/job"), Threads()
        self.draining = self.lost = False

    def _done(self, what):
        self._story.append(what)
        (done := Future()).set_result(None)
        return done

    def attach(self, loop, interrupt, hang_limit, drains):
        self._interrupt = interrupt

    def start(self):
        self._story.append("joined")

    def set_eligible(self, eligible):
        assert eligible

    def warn(self, reason, message):
        self._story.append(reason)

    def enter(self):
        assert self.term_state.remaining()

    def replica_status(self):
        return ReplicaStatus("another", None, 0)

    def rejoin(self):
        self._await_a_term()
        return self._done("rejoined")

    def finish(self):
        return self._done("released")

    def win(self):
        self.term_state.deadline = inf
        self.won.set_result(7)

    def hand_over(self):
        self.draining = True
        self._interrupt()

    def lose(self):
        self.term_state.end("it was taken")
        self.lost = True
        self._interrupt()


class Bench:
    """A manager with one object, whose reconcile takes `reconcile_time` and a second to unwind."""

    def __init__(self, clock):
        self.clock, self.story, self.reconcile_time = clock, [], 10
        self.manager, self.guard = tenure.Manager("ns/job"), ScriptedGuard(self.story)
        self.manager.controller("configmaps")(self._reconcile)

    async def _reconcile(self, obj, ctx):
        self.story.append("reconciling")
        try:
            await asyncio.sleep(self.reconcile_time)
            self.story.append("reconciled")
        except asyncio.CancelledError:
            await asyncio.sleep(1)
            self.story.append("reconcile cancelled")
            raise

    def add_hooks(self):
        @self.manager.lifespan
        async def lifespan(ctx):
            self.story.append("set up")
            yield
            self.story.append("cleaned up")

        @self.manager.while_leading
        async def task(ctx):
            self.story.append("task started")
            try:
                await asyncio.Future()
            finally:
                await asyncio.sleep(0)
                self.story.append("task ended")

    async def start(self, *, rejoin=True):
        options = Options(lock="ns/job", grace=GRACE, on_loss="rejoin" if rejoin else "exit")
        parts = (
            self.guard.settings,
            ScriptedClient(),
            [self.guard],
            ScriptedWatches("a"),
            self.clock,
        )
        replica = Replica(self.manager.declarations, options, *parts)
        self.running = asyncio.create_task(replica.run())
        return await self.after()

    async def lead(self, **options):
        await self.start(**options)
        self.guard.win()
        return await self.after()

    async def after(self, seconds=0):
        """Let time pass, and return what has happened since the last call."""
        await self.clock.advance(seconds)
        told, self.story[:] = self.story[:], []
        return told


@pytest.fixture
async def bench(clock):
    yield (bench := Bench(clock))
    bench.running.cancel()
    await clock.advance(GRACE)
    await clock.advance(1)
    assert bench.running.done()


async def test_a_cancellation_drains_then_ends_the_task_then_releases_then_cleans_up(bench):
    bench.add_hooks()
    assert await bench.start() == ["set up", "joined"]
    bench.guard.win()
    assert await bench.after() == ["task started", "reconciling"]
    bench.running.cancel()
    assert await bench.after(9) == []
    assert await bench.after(1) == ["reconciled", "task ended", "released", "cleaned up"]
    assert bench.running.cancelled()


async def test_a_standby_stops_at_once_and_never_starts_the_task(bench):
    bench.add_hooks()
    await bench.start()
    bench.running.cancel()
    assert await bench.after() == ["released", "cleaned up"]


@pytest.mark.parametrize(("cancellations", "wait"), [(1, GRACE), (2, 0)])
async def test_the_grace_period_or_a_second_cancellation_ends_the_drain(bench, cancellations, wait):
    bench.add_hooks()
    bench.reconcile_time = 3600
    await bench.lead()
    for _ in range(cancellations):
        bench.running.cancel()
    assert await bench.after(wait) == []
    assert await bench.after(1) == ["reconcile cancelled", "task ended", "released", "cleaned up"]


@pytest.mark.parametrize(
    ("end", "wait", "outcome"),
    [("hand_over", 10, "reconciled"), ("lose", 1, "reconcile cancelled")],
)
async def test_each_term_has_a_task_of_its_own(bench, end, wait, outcome):
    bench.add_hooks()
    await bench.lead()
    getattr(bench.guard, end)()
    assert await bench.after(wait) == [outcome, "task ended", "rejoined"]
    bench.guard.win()
    assert await bench.after() == ["task started", "reconciling"]


async def test_a_loss_can_end_the_run(bench):
    bench.add_hooks()
    await bench.lead(rejoin=False)
    bench.guard.lose()
    assert await bench.after(1) == ["reconcile cancelled", "task ended", "released", "cleaned up"]
    with pytest.raises(tenure.LeadershipLost, match="it was taken"):
        bench.running.result()


async def test_a_failed_task_is_logged_and_restarted_until_it_returns(bench, caplog):
    errors = [tenure.TenureError("no quota"), asyncio.CancelledError(), ZeroDivisionError()]

    @bench.manager.while_leading
    async def flaky(ctx):
        bench.story.append("tried")
        if errors:
            raise errors.pop(0)

    await bench.lead()
    for longest in (0.1, 0.2, 0.4):
        assert await bench.after(0.7 * longest) == []
        assert await bench.after(0.3 * longest) == ["tried"]
    assert await bench.after(3600) == ["reconciled"]
    assert caplog.text.count("the task flaky failed; restarting it in") == 3
    assert [bool(record.exc_info) for record in caplog.records[:3]] == [False, True, True]


async def test_a_task_that_sleeps_on_a_lost_term_is_no_failure(bench, caplog):
    @bench.manager.while_leading
    async def sleeper(ctx):
        await ctx.term.sleep(3600)

    await bench.lead()
    bench.guard.lose()
    assert await bench.after(1) == ["reconcile cancelled", "rejoined"]
    assert "failed" not in caplog.text


async def test_a_tasks_thread_is_told_to_stop_and_is_waited_for(bench):
    terms, started, gate = [], threading.Event(), threading.Event()

    @bench.manager.while_leading
    async def threaded(ctx):
        terms.append(ctx.term)
        await asyncio.to_thread(lambda: (started.set(), gate.wait(60)))

    await bench.lead()
    assert started.wait(60)
    bench.running.cancel()
    assert (await bench.after(10), terms[0].remaining) == (["reconciled"], 0)
    gate.set()
    await asyncio.wait([bench.running])
    assert bench.story == ["released"]


async def test_a_lifespan_can_refuse_to_start_and_earlier_lifespans_clean_up(bench):
    bench.add_hooks()

    @bench.manager.lifespan
    async def refuse(ctx):
        raise tenure.TenureError("wrong cluster")
        yield

    assert await bench.start() == ["set up", "cleaned up"]
    assert str(bench.running.exception()) == "wrong cluster"


@pytest.mark.parametrize(("yields", "message"), [(0, "without yielding"), (2, "yielded twice")])
async def test_a_lifespan_must_yield_once(bench, yields, message):
    @bench.manager.lifespan
    async def odd(ctx):
        for _ in range(yields):
            yield

    await bench.start()
    bench.running.cancel()
    await bench.after()
    with pytest.raises(tenure.TenureError, match=f"the lifespan odd .*{message}"):
        bench.running.result()


async def test_a_lifespan_has_no_term_and_no_object(bench):
    @bench.manager.lifespan
    async def lifespan(ctx):
        with pytest.raises(tenure.TenureError, match="while_leading"):
            ctx.term.check()
        with pytest.raises(tenure.TenureError, match="no object to requeue"):
            ctx.requeue()
        yield

    assert await bench.start() == ["joined"]
