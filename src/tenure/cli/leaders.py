"""Show every election, and the pod and node that lead it.

This reads any elector's locks, on any cluster or in saved evidence.
"""

import argparse
import asyncio

from tenure.cli.cluster import connect
from tenure.cli.gathering import add_source_flags, gather, report_gaps
from tenure.cli.output import Table, add_output_flag, print_document, warn
from tenure.election.core.record import identity_of
from tenure.errors import TenureError
from tenure.inspection.analysis.elections import elections
from tenure.inspection.analysis.summary import Election
from tenure.inspection.evidence import Evidence, Scope
from tenure.inspection.sources.live.cluster import Cluster
from tenure.inspection.sources.live.watch import follow
from tenure.inspection.times import format_span, format_time

HEADER = ("NAMESPACE", "NAME", "STATE", "LEADER", "NODE")
EXTRAS = ("DEPUTIES", "STRATEGY", "PREFERRED")
WIDE = ("KIND", "HOLDER", "TRANSITIONS", "LEASE", "ACQUIRED", "RENEWED", "SOURCES")
COLOURS = {"active": "green", "expired": "red", "split": "red", "released": "yellow"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "examples:\n  tenure leaders scheduler\n  tenure leaders -o wide --from must-gather.tar.gz"
    )
    add = parser.add_argument
    add("name", metavar="NAME", nargs="?", default="", help="part of a lock's name")
    add_output_flag(parser, wide=True)
    add("-w", "--watch", action="store_true", help="then print each election again as it changes")
    add_source_flags(parser)


def execute(args: argparse.Namespace) -> int:
    view = View(args)
    if not args.watch:
        view.show_all(gather(args, scope=Scope()))
    elif args.paths or args.prometheus:
        raise TenureError("--watch follows a cluster; leave out --from and --prometheus")
    else:
        asyncio.run(_watch(args, view))
    return 0


async def _watch(args: argparse.Namespace, view: "View") -> None:
    async with connect(args) as client:
        snapshots = follow(Cluster(client, args.namespace), warn)
        view.show_all(await anext(snapshots))
        async for evidence in snapshots:
            view.show_changes(evidence)


class View:
    """Prints the elections that the flags select, and remembers them so as to print changes."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._shown: dict[str, Election] = {}

    def show_all(self, evidence: Evidence) -> None:
        self._shown = self._select(evidence)
        # A column that only some electors fill is left out where it would be empty.
        used = {
            name for each in self._shown.values() for name, text in _extras(each).items() if text
        }
        self._extras = [name for name in EXTRAS if name in used]
        wide = WIDE if self._args.output == "wide" else ()
        self._table = Table((*HEADER, *self._extras, *wide), 2, COLOURS)
        report_gaps(evidence, found=bool(self._shown))
        if not self._shown:
            named = f" named like {self._args.name!r}" if self._args.name else ""
            where = f" in {self._args.namespace}" if self._args.namespace else ""
            if where and any(not election.namespace for election in elections(evidence)):
                where += "; leave out -n to see those whose namespace is unknown"
            warn(f"there is no election{named}{where}")
        self._print(list(self._shown.values()))

    def show_changes(self, evidence: Evidence) -> None:
        before, self._shown = self._shown, self._select(evidence)
        changed = [
            election
            for lock, election in self._shown.items()
            if lock not in before or _gist(before[lock]) != _gist(election)
        ]
        changed += [
            Election(gone.namespace, gone.name, notes=["its lock was deleted"])
            for lock, gone in before.items()
            if lock not in self._shown
        ]
        if changed:
            self._print(changed)

    def _select(self, evidence: Evidence) -> dict[str, Election]:
        part, namespace = self._args.name.lower(), self._args.namespace
        return {
            election.lock: election
            for election in elections(evidence)
            if part in (election.lock if "/" in part else election.name).lower()
            and namespace in (None, election.namespace)
            and election.is_listed
        }

    def _print(self, found: list[Election]) -> None:
        style = self._args.output
        if style in ("json", "yaml"):
            print_document(list(map(_document, found)), style, stream=self._args.watch)
        elif found:
            rows = [_row(e) + [_extras(e)[name] for name in self._extras] for e in found]
            wide = [_wide(e) if style == "wide" else [] for e in found]
            self._table.print([row + more for row, more in zip(rows, wide, strict=True)])
        for election in found:
            claims = " and ".join(f"{who} (in {where})" for who, where in election.rivals)
            for note in [f"split between {claims}"] * bool(claims) + election.notes:
                warn(f"{election.lock}: {note}")


def _gist(election: Election) -> tuple[object, ...]:
    holders = election.holder, election.pod_name, election.rivals, election.shares
    return election.state, election.kind, _extras(election), *holders


def _document(election: Election) -> dict[str, object]:
    record = election.record
    duration = record.duration if record else None
    return {
        "namespace": election.namespace,
        "name": election.name,
        "kind": election.kind,
        "holder": election.holder,
        "pod": election.pod_name,
        "node": election.node,
        "state": str(election.state),
        "transitions": record.transitions if record else None,
        "leaseDurationSeconds": int(duration) if duration and not duration % 1 else duration,
        "acquireTime": format_time(election.acquire_time),
        "renewTime": format_time(record.renew_time) if record else None,
        "deputies": election.deputies,
        "strategy": record.strategy if record else None,
        "preferredHolder": record.preferred_holder if record else None,
    } | (_shares(election) if election.shards > 1 else {})


def _shares(election: Election) -> dict[str, object]:
    shares = [
        {"holder": each.holder, "pod": each.pod_name, "node": each.node, "buckets": buckets}
        for each, buckets in _sharers(election)
    ]
    return {"shards": election.shards, "shares": shares, "unownedBuckets": election.unowned}


def _sharers(election: Election) -> list[tuple[Election, list[int]]]:
    """For each replica, the election of one of its buckets, and the numbers of them all."""
    return [(election.buckets[buckets[0]], buckets) for buckets in election.shares.values()]


def _row(election: Election) -> list[str | None]:
    if sharers := _sharers(election):
        leaders = ",".join(f"{e.pod_name or e.holder}({len(buckets)})" for e, buckets in sharers)
        nodes = ",".join(dict.fromkeys(each.node for each, _ in sharers if each.node))
        return [election.namespace, election.name, election.state, leaders, nodes or None]
    leader, pod = election.pod_name or election.holder, election.pod
    if pod and pod.namespace != election.namespace:
        leader = f"{pod.namespace}/{pod.name}"
    rivals = ",".join(who for who, _ in election.rivals)
    return [election.namespace, election.name, election.state, rivals or leader, election.node]


def _extras(election: Election) -> dict[str, str | None]:
    record, deputies = election.record, ",".join(map(identity_of, election.deputies)) or None
    chosen = (record.strategy, record.preferred_holder) if record else (None, None)
    return dict(zip(EXTRAS, (deputies, *chosen), strict=True))


def _wide(election: Election) -> list[str | None]:
    record = election.record

    def when(time: float | None) -> str | None:
        if time and record and record.source.read_at:
            return f"{format_span(record.source.read_at - time)} ago"
        return format_time(time and time // 1)

    return [
        election.kind,
        election.holder,
        str(record.transitions) if record and record.transitions is not None else None,
        f"{record.duration:g}s" if record and record.duration else None,
        when(election.acquire_time),
        when(record.renew_time if record else None),
        "; ".join(f"{fact}: {source}" for fact, source in election.sources.items()),
    ]
