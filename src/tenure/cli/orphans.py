"""Find objects whose namespace is gone, and repair them.

Exit status: 0 when there are none, 1 when there are some, 2 when not
everything could be listed.
"""

import argparse
import asyncio
import os
import sys
import time
from pathlib import Path

from tenure.admin.namespaces.orphans import Scan, scan
from tenure.admin.namespaces.repair import Repair, plan
from tenure.admin.namespaces.volumes import endangered
from tenure.catalog.api.kinds import FINALIZER
from tenure.cli.cluster import connect
from tenure.cli.output import Table, add_output_flag, print_document, warn
from tenure.durations import seconds
from tenure.election.flags import add_cluster_flags
from tenure.errors import TenureError
from tenure.kube.survey import survey
from tenure.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "examples:\n  tenure orphans\n  tenure orphans --repair --confirm"
    add_output_flag(parser)
    add = parser.add_argument_group("repair").add_argument
    add("--repair", action="store_true", help="print the plan of a repair")
    add("--confirm", action="store_true", help="carry it out")
    add(
        "--timeout",
        metavar="DURATION",
        default="60s",
        help="how long to wait for controllers (default: 60s)",
    )
    add(
        "--drop-finalizer",
        metavar="NAME",
        action="append",
        default=[],
        help="remove this finalizer, abandoning its clean-up",
    )
    add("--backup", metavar="FILE", type=Path, help="default: tenure-orphans-TIME.json")
    add_cluster_flags(parser)


def execute(args: argparse.Namespace) -> int:
    if (args.confirm or args.drop_finalizer or args.backup) and not args.repair:
        raise TenureError(
            "--confirm, --drop-finalizer and --backup belong to a repair; add --repair"
        )
    return asyncio.run(_orphans(args, seconds(args.timeout, "timeout")))


async def _orphans(args: argparse.Namespace, timeout: float) -> int:
    def say(line: str) -> None:
        """Print progress, to standard error if standard output holds JSON or YAML."""
        print(printable(line), file=sys.stdout if args.output == "text" else sys.stderr, flush=True)

    async with connect(args) as client:
        found = await scan(client, await survey(client))
        _show(found, args.output, repairing=args.repair)
        if args.repair and found.namespaces:
            volumes = await endangered(client, found.affected)
            for line in plan(found, volumes, args.drop_finalizer, FINALIZER):
                say(line)
            if not args.confirm:
                say("Nothing was changed. Add --confirm to carry this out.")
            elif found.gaps:
                raise TenureError("nothing was changed: a repair could revive what was not listed")
            else:
                repair = Repair(client, found, args.drop_finalizer, say)
                stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
                await repair.back_up(
                    args.backup or Path(f"tenure-orphans-{stamp}-{os.getpid()}.json")
                )
                return 0 if await repair.run(timeout) else 1
    return 2 if found.gaps else 1 if found.namespaces else 0


def _show(found: Scan, style: str, *, repairing: bool) -> None:
    items = found.orphans + [item for item in found.remaining if item.deleted]
    if style != "text":
        print_document([item.document() for item in items], style)
    elif items:
        rows = [[i.namespace, i.name, i.resource.kind, ",".join(i.finalizers)] for i in items]
        Table(["NAMESPACE", "NAME", "KIND", "FINALIZERS"], 2, {}).print(rows)
    elif not found.gaps and not found.unfinished:
        print("There are no orphans.")
    for name in () if repairing else found.unfinished:
        warn(f"the repair of {name} is unfinished; run: tenure orphans --repair --confirm")
    for gap in found.gaps:
        warn(gap)
