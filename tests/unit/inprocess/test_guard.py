"""`TermGuard` with a scripted candidate. Both of its event loops run on simulated time."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock, call

import pytest
from simulation.scene import TIMINGS, Scene

from tenure import LeadershipLost, TenureError
from tenure.election.settings import Settings
from tenure.inprocess import guard as module

DEADLINE, ALLOWANCE = TIMINGS.renew, TIMINGS.stop_allowance


class Rig:
    """A started guard, with mocks for its candidate, its kernel timer and the process's exit."""

    def __init__(self, monkeypatch):
        self.scene = Scene()
        self.loop, self.clock = self.scene.bare_loop()
        self.run, self.wait = self.loop.run, self.scene.wait
        self.outcome = self.loop.create_future()
        self.candidate, self.backstop, self.exit, self.interrupt = Mock(), Mock(), Mock(), Mock()
        self.candidate.run = lambda: self.outcome
        monkeypatch.setattr(module, "background", lambda: SimpleNamespace(loop=self.loop))
        monkeypatch.setattr(module, "Backstop", lambda lock: self.backstop)
        monkeypatch.setattr(module, "exit_now", self.exit)
        settings = Settings("ns", "job", TIMINGS)
        self.guard = module.TermGuard(None, settings, exit_on_overrun=True, clock=self.clock)
        self.guard._new_candidate = AsyncMock(return_value=self.candidate)
        self.run(self.guard.start)

    def lead(self, body_loop=None, **options):
        self.guard.attach(body_loop or self.loop, self.interrupt, 4, **options)
        self.run(self.guard.begin, 7, self.clock.now() + DEADLINE)
        self.guard.enter()
        return self.guard


@pytest.fixture
def rig(monkeypatch):
    yield (rig := Rig(monkeypatch))
    rig.loop.close()


def test_a_renewal_moves_the_term_and_both_exits(rig):
    guard = rig.lead()
    rig.wait(DEADLINE - 1)
    rig.run(guard.extend, deadline := rig.clock.now() + DEADLINE)
    rig.wait(DEADLINE - 1)
    assert (guard.won.result(), guard.term_state.remaining()) == (7, pytest.approx(1))
    assert rig.backstop.set.call_args == call(deadline + ALLOWANCE)
    assert not rig.exit.called
    assert not rig.candidate.abandon.called


def test_work_that_outlasts_its_term_ends_the_process_before_the_kernel_does(rig):
    rig.lead()
    rig.wait(DEADLINE + 0.8 * ALLOWANCE)
    assert not rig.exit.called
    rig.wait(0.15 * ALLOWANCE)
    assert "ns/job did not stop" in rig.exit.call_args.args[0]


def test_a_paused_process_exits_without_blaming_its_work(rig):
    rig.lead()
    rig.loop._process.paused_until = rig.scene.world.now + TIMINGS.lease
    rig.wait(TIMINGS.lease + 1)
    assert "lease ns/job: the process stood still" in rig.exit.call_args.args[0]


def test_work_that_stops_after_a_loss_disarms_both_exits_and_stands_by(rig):
    guard = rig.lead()
    rig.run(guard.end, "the lock was deleted")
    assert (rig.interrupt.call_count, guard.lost) == (1, True)
    assert rig.run(guard.rejoin).done()
    rig.wait(2 * TIMINGS.lease)
    assert rig.candidate.work_stopped.mock_calls == [call(stop=False)]
    assert (rig.exit.called, rig.backstop.close.called) == (False, True)
    assert (guard.won.done(), guard.lost) == (False, False)


def test_a_term_that_expired_before_its_body_began_is_refused_and_abandoned(rig):
    rig.run(rig.guard.begin, 7, rig.clock.now() + DEADLINE)
    rig.wait(DEADLINE + 0.1)
    with pytest.raises(LeadershipLost, match="not renewed in time"):
        rig.guard.enter()
    rig.run(int)
    assert rig.candidate.abandon.mock_calls == [call("it was not renewed in time")]


def test_a_hung_event_loop_abandons_the_term(rig):
    rig.lead(body_loop=Mock(asyncio.AbstractEventLoop))
    rig.wait(3.9)
    assert not rig.candidate.abandon.called
    rig.wait(0.2)
    assert rig.candidate.abandon.mock_calls == [call("the event loop has hung for 4s")]


@pytest.mark.parametrize("drains", [True, False])
def test_a_handover_leaves_the_term_only_to_work_that_drains(rig, drains):
    guard = rig.lead(drains=drains)
    rig.run(guard.drain, "b")
    assert (guard.draining, rig.interrupt.call_count) == (True, 1)
    assert bool(guard.term_state.remaining()) == drains


def test_finishing_waits_for_the_release(rig):
    finished = rig.run(rig.lead().finish)
    assert (rig.candidate.work_stopped.mock_calls, finished.done()) == ([call(stop=True)], False)
    rig.run(rig.outcome.set_result, None)
    assert finished.done()


def test_a_campaign_that_fails_during_a_term_fails_the_next_term(rig):
    guard, error = rig.lead(), TenureError("broken")
    rig.run(rig.outcome.set_exception, error)
    rig.run(guard.rejoin)
    assert guard.won.exception(0) is error
