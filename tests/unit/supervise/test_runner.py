"""`CommandRunner` with a scripted candidate and a scripted command, on simulated time."""

from signal import SIGHUP, SIGTERM
from unittest.mock import AsyncMock, Mock, call

import pytest
from simulation.scene import TIMINGS, Scene

from tenure import TenureError
from tenure.election.roles import ReplicaStatus
from tenure.election.settings import Settings
from tenure.supervise import runner as module

GRACE = 4


class Rig:
    """A runner whose term began at `start` and lasts until `deadline`."""

    def __init__(self, monkeypatch, argv=("work",), rejoin=True):
        self.loop, clock = (scene := Scene()).bare_loop()
        self.wait = scene.wait
        self.run, self.handlers = self.loop.run, {}
        self.loop.add_signal_handler = lambda number, handler, _: self.handlers.update(
            {number: handler}
        )
        self.outcome = self.loop.create_future()
        self.candidate = Mock(settings=Settings("ns", "job", TIMINGS), run=lambda: self.outcome)
        self.command = Mock(ready=AsyncMock(), broken=self.loop.create_future(), running=True)
        monkeypatch.setattr(module, "Command", factory := Mock(return_value=self.command))
        self.runner = self.run(
            module.CommandRunner, lambda _: self.candidate, argv, GRACE, rejoin, clock
        )
        self.exited = factory.call_args and factory.call_args.args[2]
        self.task = self.run(self.loop.create_task, self.runner.run())
        self.start, self.deadline = clock.now(), clock.now() + TIMINGS.renew
        self.run(self.runner.begin, 7, self.deadline)

    def send(self, number):
        self.run(self.handlers[number], number)

    def finish(self):
        """End the campaign. Return whether it had been told to stop, and the exit status."""
        self.run(self.outcome.set_result, None)
        return self.candidate.work_stopped.call_args.kwargs["stop"], self.task.result()


def test_a_command_runs_within_its_term_and_its_exit_releases_the_lock(monkeypatch):
    rig = Rig(monkeypatch)
    rig.runner.extend(later := rig.deadline + 2)
    assert rig.command.start.call_args == call(7, rig.deadline, rig.deadline + 2.5)
    assert rig.command.set_times.call_args == call(later, later + 2.5)
    rig.exited(3, False)
    assert rig.finish() == (True, 3)
    assert rig.command.close.called


@pytest.mark.parametrize(("rejoin", "outcome"), [(True, (False, 0)), (False, (True, 1))])
def test_a_lost_term_ends_the_command_at_once(monkeypatch, rejoin, outcome):
    rig = Rig(monkeypatch, rejoin=rejoin)
    rig.runner.end("the lock was deleted")
    assert rig.command.set_times.call_args == call(0, rig.start + TIMINGS.stop_allowance)
    rig.exited(143, True)
    assert rig.finish() == outcome


def test_sigterm_is_forwarded_and_renewals_do_not_prolong_the_grace(monkeypatch):
    rig = Rig(monkeypatch)
    rig.send(SIGTERM)
    rig.runner.extend(rig.deadline + 2)
    assert rig.command.signal.mock_calls == [call(SIGTERM)]
    assert rig.command.set_times.call_args == call(rig.deadline + 2, rig.start + GRACE)
    assert (rig.candidate.stop.called, rig.candidate.work_stopped.called) == (True, False)
    rig.exited(143, False)
    assert rig.finish() == (True, 143)


@pytest.mark.parametrize("stop", [False, True])
def test_a_handover_sends_one_sigterm_even_if_a_shutdown_follows(monkeypatch, stop):
    rig = Rig(monkeypatch)
    rig.runner.drain("b")
    if stop:
        rig.send(SIGTERM)
    rig.exited(0, False)
    assert rig.command.signal.mock_calls == [call(SIGTERM)]
    assert rig.finish() == (stop, 0)


def test_a_sidecar_that_has_promised_nothing_hands_over_at_once(monkeypatch):
    rig = Rig(monkeypatch, argv=())
    rig.run(rig.runner.drain, "b")
    rig.wait(0.001)
    assert rig.finish() == (False, 0)


@pytest.mark.parametrize("endings", ["stop", "drain", "end", "drain end stop", "stop stop"])
def test_a_sidecar_stops_once_when_its_last_promise_has_run_out(monkeypatch, endings):
    rig, status = Rig(monkeypatch, argv=()), ReplicaStatus("me", 7, 9)
    assert rig.runner.promise(status).remaining == GRACE
    for ending in endings.split():
        if ending == "stop":
            rig.send(SIGTERM)
        else:
            rig.run(getattr(rig.runner, ending), "b")
    rig.wait(GRACE - 0.01)
    assert (rig.runner.promise(status).token, rig.candidate.work_stopped.called) == (None, False)
    rig.wait(0.02)
    assert rig.candidate.work_stopped.call_count == 1
    assert rig.finish() == ("stop" in endings, 0)


def test_other_signals_only_reach_the_command(monkeypatch):
    monkeypatch.setattr(module.signal, "getsignal", lambda _: None)
    rig = Rig(monkeypatch)
    rig.send(SIGHUP)
    assert (rig.command.signal.mock_calls, rig.candidate.stop.called) == ([call(SIGHUP)], False)
    rig.loop.close()


def test_a_broken_supervisor_exits_without_releasing_the_lock(monkeypatch):
    rig = Rig(monkeypatch)
    rig.run(rig.command.broken.set_exception, OSError("no /proc"))
    with pytest.raises(TenureError, match="cannot supervise the command any longer: OSError"):
        rig.task.result()
    assert (rig.outcome.cancelled(), rig.candidate.work_stopped.called) == (True, False)
