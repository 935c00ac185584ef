"""A leader that appends to a ledger in PostgreSQL 17 or later, where no deposed leader can.

    pip install 'psycopg[binary]'
    python examples/fencing.py default/ledger postgresql://localhost/books

Start it twice, stop the leader with Ctrl-Z until the other one writes, and resume it with `fg`.
"""

import argparse
import signal
import sys
import time

import psycopg

import tenure

SCHEMA = """
CREATE TABLE IF NOT EXISTS fences (lock text PRIMARY KEY, token bigint NOT NULL);
CREATE TABLE IF NOT EXISTS ledger (id bigserial PRIMARY KEY, token bigint, writer text);
"""
# The row stays locked until the commit, so no successor can come between the fence and the write.
RAISE_FENCE = """
INSERT INTO fences VALUES (%s, %s)
ON CONFLICT (lock) DO UPDATE SET token = excluded.token WHERE fences.token <= excluded.token
"""


class Fenced(Exception):
    """The database has seen a later term."""


def append(db: psycopg.Connection, lock: str, term: tenure.Term) -> None:
    with db.transaction():
        if not db.execute(RAISE_FENCE, [lock, term.token]).rowcount:
            raise Fenced(f"the database refused token {term.token}")
        db.execute("INSERT INTO ledger VALUES (DEFAULT, %s, %s)", [term.token, term.identity])


def work(database: str, lock: str, term: tenure.Term) -> None:
    with psycopg.connect(database, autocommit=True, connect_timeout=5) as db:
        # Or a leader that is paused inside a transaction would keep the fence locked for ever.
        db.execute("SET transaction_timeout = '5s'")
        db.execute(SCHEMA)
        while True:
            # This only saves a wasted write: the process can be paused right after it.
            term.check()
            append(db, lock, term)
            print("wrote with token", term.token, flush=True)
            term.sleep(0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description="Append to a ledger, fenced by the term's token.")
    parser.add_argument("lock", metavar="NS/NAME")
    parser.add_argument("database", help="a PostgreSQL URL or connection string")
    args = parser.parse_args()
    # Python's default for SIGTERM skips every `with` block, and so the release.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    database_failed = (psycopg.OperationalError, psycopg.errors.TransactionTimeout)
    while True:
        try:
            # Every effect is fenced, so the process may outlive its term.
            with tenure.lead(args.lock, exit_on_overrun=False) as term:
                work(args.database, args.lock, term)
        except (tenure.LeadershipLost, Fenced, *database_failed) as reason:
            print("standing by:", reason, flush=True)
            time.sleep(1)
        except tenure.TenureError as error:
            sys.exit(f"fencing: {error}")


if __name__ == "__main__":
    main()
