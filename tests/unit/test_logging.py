"""Logging holds up nothing, and loses nothing while it is read."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys

import pytest
from support.fleet import TENURE
from support.waiting import until

from tenure.log import RepeatFilter, log

PRELUDE = """
import json
import logging, os, sys, threading
from tenure import TenureError
from tenure.commandline import exit_status
from tenure.log import ELECTION_THREAD, flush_briefly, log, log_to_stderr
"""


def python(code):
    # -E, because PYTHONUNBUFFERED would make a print itself wait.
    return [sys.executable, "-E", "-c", PRELUDE + code]


def run(code, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run(python(code), text=True, timeout=60, **streams)


@pytest.fixture
def full_pipe():
    unread, full = os.pipe()
    os.set_blocking(full, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(full, b"x" * 4096)
    os.set_blocking(full, True)
    yield full
    os.close(full)
    os.close(unread)


class Unprintable:
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("call", "shown"),
    [
        (("%s %s", 1), "%s %s"),
        (("%d\n", "hunter2"), "%d\\n"),
        (("100%", 1), "100%"),
        (("%(user)s", {"password": "hunter2"}), "%(user)s"),
        (("%s", Unprintable()), "%s"),
        ((Unprintable(),), "Unprintable"),
    ],
)
def test_a_badly_formatted_call_is_logged_and_does_not_raise(call, shown, caplog):
    log.error(*call)
    [message] = caplog.messages
    assert message.startswith(f"{shown} (cannot format this log line of {__file__}:")
    assert "hunter2" not in message


def test_a_second_outage_is_reported_again():
    said = []
    failures = RepeatFilter(said.append)
    for message in "aab":
        failures.warn(message)
    failures.recovered()
    failures.warn("b")
    assert said == ["a", "b", "b"]


@pytest.mark.slow
@pytest.mark.parametrize("setup", ["", "logging.basicConfig()"], ids=["ours", "its own"])
def test_a_command_ends_with_its_status_although_nothing_reads_it(full_pipe, setup):
    code = f"""
{setup}
def command():
    log_to_stderr("text")
    log.info("a line")
    print("buffered", end="")
    raise TenureError("the end")
sys.exit(exit_status(command))
"""
    assert run(code, stdout=full_pipe, stderr=full_pipe).returncode == 2


@pytest.mark.slow
def test_run_stops_on_sigterm_although_nothing_reads_it(full_pipe, tmp_path):
    started = tmp_path / "started"
    command = ["sh", "-c", f"trap 'exit 7' TERM; touch {started}; sleep 600 & wait"]
    argv = [*TENURE, "run", "--lock=a/b", "--leader-elect=false", "--", *command]
    process = subprocess.Popen(argv, stderr=full_pipe)
    try:
        until(started.exists)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 7
    finally:
        process.kill()


@pytest.mark.parametrize("ending", ["", "flush_briefly(30); os._exit(0)", "1 / 0"])
def test_every_line_is_written_in_order_before_the_exit(ending):
    result = run(f'log_to_stderr("text")\nfor n in range(3000): log.info("line %d", n)\n{ending}')
    assert re.findall(r"INFO line (\d+)", result.stderr) == [str(n) for n in range(3000)]
    assert ("ZeroDivisionError" in result.stderr) == (ending == "1 / 0")


def test_a_reader_that_comes_back_gets_the_last_lines_and_a_count_of_the_rest():
    code = """
log_to_stderr("text")
for n in range(2000): log.info("line %d %s", n, "x" * 5000)
print("logged", flush=True)
flush_briefly(60)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(python(code), text=True, **pipes) as process:
        assert process.stdout.readline() == "logged\n"
        text = process.stderr.read()
    dropped = sum(map(int, re.findall(r"WARNING (\d+) log lines were dropped", text)))
    assert dropped > 1000 and dropped + text.count("INFO line") == 2000
    assert "line 1999 " in text


def test_the_elections_thread_does_not_wait_for_a_programs_handler():
    code = """
gate = threading.Event()
class Slow(logging.Handler):
    def emit(self, record):
        gate.wait()
        print(record.threadName, record.getMessage())
logging.root.addHandler(Slow())
election = threading.Thread(target=log.warning, args=["100%% %s", "led"], name=ELECTION_THREAD)
election.start()
election.join()
gate.set()
"""
    assert run(code).stdout == "tenure 100% led\n"


def test_a_forked_child_writes_its_own_lines_and_not_its_parents():
    code = """
log_to_stderr("text")
for n in range(500): log.info("parent")
if not os.fork():
    log.info("child")
    os._exit(0)
os.wait()
"""
    text = run(code).stderr
    assert (text.count("INFO parent"), text.count("INFO child")) == (500, 1)


def test_a_failed_timer_ends_run_with_its_error():
    code = """
from tenure.cli import main
from tenure.supervise import tree
def broken(): raise OSError("no more files")
tree.reap = broken
command = ["sh", "-c", "kill -STOP $PPID; exec sleep 600"]
sys.exit(main(["run", "--lock=a/b", "--leader-elect=false", "--", *command]))
"""
    result = run(code)
    assert result.returncode == 2 and "no more files" in result.stderr


def test_a_programs_own_lines_and_extras_are_kept_at_the_chosen_level():
    lines = """
logging.getLogger("mine").info("one\\ntwo", extra={"order": 7})
logging.getLogger("mine").debug("hidden")
"""
    text = run(f'log_to_stderr("text")\n{lines}').stderr
    assert text.endswith(" INFO one\\ntwo order=7\n") and text.count("\n") == 1
    first, second = map(
        json.loads, run(f'log_to_stderr("json", "debug")\n{lines}').stderr.splitlines()
    )
    assert (first["logger"], first["order"], second["msg"]) == ("mine", 7, "hidden")
