"""A term's processes end with it, and so does a request that one of its threads waits for."""

import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support import fleet as support
from support.fleet import LONG, SHORT, dead
from support.waiting import until

PROGRAM = str(Path(support.__file__).with_name("spawning.py"))


@pytest.fixture
def notes(tmp_path):
    (path := tmp_path / "notes").touch()
    return path


@pytest.fixture
def start(fleet, notes):
    def start(habit, *flags, kubeconfig=fleet.sandbox.kubeconfig):
        fleet.kubectl("create", "configmap", "c")
        fleet.kubectl("label", "configmap", "c", "wanted=yes")
        return fleet.launch([sys.executable, PROGRAM, habit, notes, fleet.lock, kubeconfig, *flags])

    yield start
    for pid in filter(str.isdigit, notes.read_text().split()):
        with suppress(psutil.Error):
            if psutil.Process(int(pid)).cmdline() == ["sleep", "600"]:
                psutil.Process(int(pid)).kill()


def started(notes, count=3):
    until(lambda: len(notes.read_text().split()) >= count)
    return list(map(int, notes.read_text().split()))


@pytest.mark.parametrize("habit", ["awaits", "blocks", "leads"])
def test_the_lock_is_released_only_after_the_processes_have_been_stopped(
    fleet, start, notes, habit
):
    program = start(habit, "--grace=100ms")
    pids = started(notes)
    program.signal(signal.SIGINT)
    until(lambda: not fleet.get()["spec"]["holderIdentity"])
    assert all(map(dead, pids))
    assert started(notes) == pids


@pytest.mark.full
def test_a_retry_does_not_run_beside_the_processes_of_a_timeout(start, notes):
    start("times-out", *LONG)
    assert all(map(dead, started(notes, 4)[:3]))


def test_processes_do_not_outlive_an_overrun(fleet, start, notes):
    program = start("overruns")
    pids = started(notes)
    assert program.wait() == -signal.SIGKILL
    until(lambda: all(map(dead, pids)))


@pytest.mark.full
def test_a_plain_def_that_waits_for_a_lost_api_is_told_and_the_process_lives(start, notes, relay):
    manager = start("asks", *SHORT, kubeconfig=relay.kubeconfig)
    until(notes.read_text)
    relay.black_hole()
    until(lambda: "standing by" in manager.log or not manager.alive)
    assert (notes.read_text(), manager.alive) == ("told", True)
