"""Move leadership to another replica, and wait until it has moved.

The leader drains as on SIGTERM and becomes a standby. Exit status 1 means that
leadership did not move as asked.
"""

import argparse
import asyncio
import signal

from tenure.cli.cluster import connect
from tenure.cli.output import warn
from tenure.durations import seconds
from tenure.election.flags import add_cluster_flags
from tenure.election.handover import NotMoved, hand_over
from tenure.election.lock.formats import KINDS
from tenure.election.settings import split_lock
from tenure.errors import TenureError
from tenure.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example:\n  tenure handover billing/invoicer --to master-2"
    add = parser.add_argument
    add("lock", metavar="NS/NAME", help="the lock")
    add("--to", metavar="NAME", help="a replica's --identity or full holder (default: any standby)")
    add("--lock-kind", choices=KINDS, metavar="KIND", help="default: whichever was written last")
    add("--timeout", metavar="DURATION", default="60s", help="how long to wait (default: 60s)")
    add_cluster_flags(parser)


def execute(args: argparse.Namespace) -> int:
    try:
        old, new = asyncio.run(_hand_over(args))
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    except NotMoved as refusal:
        warn(str(refusal))
        return 1
    outcome = f"moved from {old} to {new}"
    if old == new:
        outcome = f"{new} already holds it (for a namesake, give its full holder or omit --to)"
    print(printable(f"{args.lock}: {outcome}"))
    return 0


async def _hand_over(args: argparse.Namespace) -> tuple[str, str]:
    # Unwind as for Ctrl-C, so that an unanswered request is withdrawn.
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    namespace, name = split_lock(args.lock)
    timeout = seconds(args.timeout, "timeout")
    if timeout < 1:
        raise TenureError("the timeout is too short for a standby to answer; give at least 1s")
    if args.to == "":
        raise TenureError("--to is empty; name a replica, or leave the flag out for any standby")
    async with connect(args) as client:
        return await hand_over(
            client,
            namespace or client.config.namespace,
            name,
            args.lock_kind,
            args.to or "",
            timeout,
        )
