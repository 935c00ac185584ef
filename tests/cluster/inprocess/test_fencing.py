"""examples/fencing.py against a real PostgreSQL."""

import os
import re
import signal
import sys
from pathlib import Path

import psutil
import psycopg
import pytest
from support.postgres import postgres
from support.waiting import until

pytestmark = pytest.mark.full

EXAMPLE = Path(__file__).parents[3] / "examples" / "fencing.py"
# Runs the example with a short lease. It stops itself once, in its second write, at `moment`.
HARNESS = """
import contextlib, functools, itertools, runpy, signal, sys
import psycopg, tenure

moment, *sys.argv = sys.argv[1:]
tenure.lead = functools.partial(tenure.lead, lease_duration=3, renew_deadline=2, retry_period=0.5)
transaction, writes = psycopg.Connection.transaction, itertools.count(1)

@contextlib.contextmanager
def pausing(db):
    write = next(writes)
    if (write, moment) == (2, "before begin"):
        signal.raise_signal(signal.SIGSTOP)
    with transaction(db):
        yield
        if (write, moment) == (2, "before commit"):
            signal.raise_signal(signal.SIGSTOP)

psycopg.Connection.transaction = pausing
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture
def database(monkeypatch):
    # Variables such as PGHOSTADDR would lead to another server.
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)
    with postgres() as address:
        yield address


def start(fleet, database, pause="never"):
    env = os.environ | {"KUBECONFIG": str(fleet.sandbox.kubeconfig)}
    argv = [sys.executable, "-c", HARNESS, pause, EXAMPLE, fleet.lock, database]
    return fleet.launch(argv, env=env)


def start_and_pause(fleet, database, moment):
    leader = start(fleet, database, moment)
    until(lambda: psutil.Process(leader.process.pid).status() == psutil.STATUS_STOPPED)
    return leader


def tokens(database):
    with psycopg.connect(database) as db:
        return [token for (token,) in db.execute("SELECT token FROM ledger ORDER BY id")]


def test_a_paused_leaders_late_write_is_refused_by_its_token(database, fleet):
    old = start_and_pause(fleet, database, "before begin")
    (first,) = tokens(database)
    new = start(fleet, database)
    new.logs("wrote")

    old.signal(signal.SIGCONT)
    old.logs("the database refused token")
    ledger = tokens(database)
    assert ledger == sorted(ledger)
    assert ledger.count(first) == 1 < len(ledger)

    # It has lived through the overrun, and is let in again with a new token.
    assert new.stop() == 0
    # Not from the ledger, where the old leader may have written already.
    highest = max(map(int, re.findall(r"wrote with token (\d+)", new.log)))
    until(lambda: tokens(database)[-1] > highest)


def test_a_leader_paused_inside_a_transaction_does_not_block_its_successor(database, fleet):
    old = start_and_pause(fleet, database, "before commit")
    (first,) = tokens(database)
    start(fleet, database).logs("wrote")

    losses = old.log.count("standing by")
    old.signal(signal.SIGCONT)
    until(lambda: old.log.count("standing by") > losses)
    ledger = tokens(database)
    assert ledger == sorted(ledger)
    assert ledger.count(first) == 1 < len(ledger)
