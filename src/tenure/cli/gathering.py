"""The flags that say where evidence comes from, shared by `leaders`, `history` and `doctor`."""

import argparse
import asyncio
import os
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from tenure.cli.cluster import add_namespace_flags, connect
from tenure.cli.output import warn
from tenure.election.flags import add_cluster_flags
from tenure.errors import TenureError
from tenure.inspection.evidence import Evidence, Scope
from tenure.inspection.sources.live.cluster import Cluster


def add_source_flags(parser: argparse.ArgumentParser) -> None:
    add_namespace_flags(parser)
    add = parser.add_argument_group("evidence, in place of a cluster").add_argument
    add_from_flag(add)
    add("--prometheus", metavar="URL", help="ask a Prometheus server which replicas say they lead")
    add_cluster_flags(parser)


def add_from_flag(add: Callable[..., object]) -> None:
    add(
        "--from",
        dest="paths",
        metavar="PATH",
        nargs="+",
        action="extend",
        help="saved objects, logs, metrics, folders or archives; - is standard input",
    )


def wants_cluster(args: argparse.Namespace) -> bool:
    """Other evidence replaces the cluster, unless the cluster is named too."""
    return bool(args.kubeconfig or args.context or args.server) or not (
        args.paths or args.prometheus
    )


def gather(
    args: argparse.Namespace,
    *,
    scope: Scope,
    more: Callable[[Cluster], Awaitable[None]] | None = None,
) -> Evidence:
    """Read every source. `more` may ask the cluster further questions."""

    async def from_cluster() -> None:
        async with connect(args) as client:
            cluster = Cluster(client, args.namespace, evidence)
            evidence.cluster = urlsplit(client.config.server).hostname or ""
            await cluster.read(events=scope.clues)
            if more:
                await more(cluster)

    evidence = Evidence(scope)
    if wants_cluster(args):
        asyncio.run(from_cluster())
    if args.prometheus:
        from tenure.inspection.sources.metrics.prometheus import ask_prometheus

        asyncio.run(ask_prometheus(evidence, args.prometheus))
    if args.paths:
        from tenure.inspection.sources.files.reader import read_paths

        read_paths(evidence, args.paths)
        evidence.cluster = evidence.cluster or os.path.basename(os.path.abspath(args.paths[0]))
    return evidence


def report_gaps(evidence: Evidence, *, found: bool) -> None:
    """Warn of each gap. If nothing was found and a gap may hide elections, raise an error."""
    for message in dict.fromkeys(gap.message for gap in evidence.gaps):
        warn(message)
    if not found and any(gap.hides_elections for gap in evidence.gaps):
        raise TenureError("no election was found, but not everything could be read")
