"""`--state-dir`. The lease outlasts each test, so a takeover can only have come from the proof."""

import os
import shutil
import signal

import pytest
from support.fleet import dead
from support.waiting import until

from tenure import lead


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def test_a_restart_leads_at_once_and_leaves_no_files(fleet, state):
    fleet.lead("a", "--state-dir", state).vanish()
    restarted = fleet.lead("a", "--state-dir", state)
    assert fleet.get()["spec"]["leaseTransitions"] == 1
    restarted.stop()
    assert not list(state.rglob("*.json"))


def test_the_library_takes_the_proof_too(fleet, state):
    fleet.lead("a", "--state-dir", state).vanish()
    with lead(fleet.lock, state_dir=state, kubeconfig=fleet.sandbox.kubeconfig) as term:
        standby = fleet.stand_by("b", "--state-dir", state)
        fleet.renewals(1)
        assert term.remaining > 0
        assert "is dead" not in standby.log
    assert fleet.stint(2).token > term.token > fleet.stint(1).token


@pytest.mark.parametrize("copied", [False, True], ids=["shared", "copied"])
def test_a_live_predecessor_is_never_displaced(fleet, state, copied):
    fleet.lead("a", "--state-dir", state)
    if copied:
        state = shutil.copytree(state, state.with_name("copy"))
    second = fleet.stand_by("a", "--state-dir", state)
    fleet.renewals(2)
    assert "is dead" not in second.log
    assert len(fleet.stints()) == 1


def test_a_surviving_descendant_withholds_the_proof(fleet, state):
    first = fleet.lead("a", "--state-dir", state, habits=["daemon"])
    daemon = until(lambda: fleet.stint(1).pids.get("daemon"))
    try:
        watchdog = first.watchdog
        first.signal(signal.SIGSTOP)
        watchdog.kill()
        first.signal(signal.SIGKILL)
        first.wait()
        second = fleet.stand_by("a", "--state-dir", state, listen=True)
        assert second.leader()["holder"] == fleet.stint(1).holder
        assert not dead(daemon)
    finally:
        os.kill(daemon, signal.SIGKILL)
    assert fleet.stint(2).name == "a"


def test_a_folder_that_cannot_be_used_gets_one_line(fleet, state):
    state.touch()
    replica = fleet.start("a", "--state-dir", state)
    assert replica.wait() == 2
    assert replica.log.startswith(f"tenure: cannot use the state directory {state}")
