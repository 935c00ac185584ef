"""Rewrite stored objects in the current storage version and encryption key."""

import argparse
import asyncio
import sys
import time
from datetime import datetime
from math import inf

from tenure.admin.content import get_or_none
from tenure.admin.storage.checkpoint import Checkpoint
from tenure.admin.storage.migration import (
    ERROR,
    IGNORED,
    MIGRATED,
    UNCHANGED,
    Migration,
    MigrationRange,
)
from tenure.admin.storage.selection import select
from tenure.admin.storage.versions import Versions, settled_versions, trim
from tenure.cli.cluster import add_namespace_flags, connect
from tenure.election.flags import add_cluster_flags
from tenure.errors import TenureError
from tenure.inspection.times import format_span
from tenure.kube.client import Client
from tenure.kube.errors import ApiError, KubeError
from tenure.kube.resources import NAMESPACES, Object, Resource
from tenure.kube.survey import Served, survey
from tenure.kube.throttle import Throttle
from tenure.text import printable

VERBOSITY = {ERROR: 0, MIGRATED: 1, UNCHANGED: 2, IGNORED: 2}
EXAMPLES = """examples:
  tenure migrate storage --include secrets --confirm
  tenure migrate storage --include widgets.example.com --trim-stored-versions --confirm"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    storage = parser.add_subparsers(metavar="WHAT", required=True).add_parser(
        "storage", help="rewrite stored objects", description=__doc__, epilog=EXAMPLES
    )
    add = storage.add_argument
    add(
        "--include",
        metavar="LIST",
        type=_list,
        action="extend",
        help="resources, such as secrets,*.apps (default: *)",
    )
    add(
        "--exclude",
        metavar="LIST",
        type=_list,
        action="extend",
        default=[],
        help="resources to leave out",
    )
    add_namespace_flags(storage)
    add("--from-key", metavar="NS/NAME", default="", help="the first key to migrate")
    add("--to-key", metavar="NS/NAME", default="", help="the first key to leave out")
    add("--confirm", action="store_true", help="write; without it, this is a dry run")
    add("--qps", type=float, help="requests a second at most (default: no limit)")
    add("--restart", action="store_true", help="do not resume an interrupted run")
    add(
        "--erase-dropped-fields",
        action="store_true",
        help="also rewrite objects that lose fields which their CRD no longer has",
    )
    add(
        "--trim-stored-versions",
        action="store_true",
        help="after a clean pass, trim each CRD's storedVersions",
    )
    add(
        "-v",
        "--verbosity",
        type=int,
        default=0,
        metavar="N",
        help="1 lists migrated objects, and 2 all",
    )
    add_cluster_flags(storage)


def _list(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def execute(args: argparse.Namespace) -> int:
    if args.include == []:
        raise TenureError("--include is empty; name resources, or leave the flag out for all")
    if args.qps is not None and not 0 < args.qps < inf:
        raise TenureError("--qps must be a positive number; leave it out for no limit")
    if args.to_key and args.to_key <= args.from_key:
        raise TenureError("--to-key must sort after --from-key; swap them")
    if args.trim_stored_versions and (args.namespace or args.from_key or args.to_key):
        raise TenureError("--trim-stored-versions needs a complete pass; drop -n and the keys")
    return asyncio.run(_migrate(args))


def _say(line: str) -> None:
    print(f"{_wipe()}{printable(line)}", flush=True)


def _wipe() -> str:
    """Return the escape that clears the progress line, if both outputs are a terminal."""
    return "\r\x1b[K" if sys.stdout.isatty() and sys.stderr.isatty() else ""


async def _migrate(args: argparse.Namespace) -> int:
    def report(result: str, resource: Resource, metadata: Object, message: str) -> None:
        if args.verbosity >= VERBOSITY[result]:
            level, label = ("E", "error:") if result == ERROR else ("I", f"{result}:")
            where = f"-n {metadata['namespace']} " if "namespace" in metadata else ""
            what = "/".join(filter(None, [resource.name, metadata.get("name")]))
            line = f"{level}{datetime.now():%m%d %H:%M:%S.%f} {label:10} {where}{what}"
            _say(f"{line}: {message}" if message else line)

    scope = MigrationRange(args.namespace, args.from_key, args.to_key, args.confirm)
    async with connect(args) as client:
        served = await survey(client)
        chosen, unlisted = select(served, args.include or ["*"], args.exclude)
        chosen = [each for each in chosen if each.resource.namespaced or not args.namespace]
        if not chosen and not unlisted:
            raise TenureError("--exclude or -n rules out all that --include names; drop one")
        identity = [
            client.config.server,
            scope,
            args.include,
            args.exclude,
            args.trim_stored_versions,
        ]
        checkpoint = Checkpoint(identity if args.confirm else None, resume=not args.restart)
        if checkpoint.resumed:
            _say("info: resuming an interrupted run")
        migration = Migration(
            Throttle(client, args.qps),
            scope,
            checkpoint,
            report,
            lambda line: _say(f"info: {line}"),
            erase=args.erase_dropped_fields,
        )
        try:
            crds = await _pass(client, migration, chosen, trimming=args.trim_stored_versions)
        except KubeError as error:
            raise TenureError(f"{error}; run the same command again to go on") from None
        checkpoint.discard()
        # A namespace that is gone may still hold orphans, so only an empty pass can tell a typo.
        if args.namespace and not migration.counts and await _absent(client, args.namespace):
            raise TenureError(f"there is no namespace {args.namespace}; check the spelling of -n")
        problems = [f"cannot list the API group {gv}: {served.failures[gv]}" for gv in unlisted]
        _summarize(migration, confirmed=args.confirm)
        if errors := migration.counts[ERROR]:
            problems.append(f"{errors} resources failed to migrate")
        if set(migration.counts) == {IGNORED}:
            problems.append("no object is in the key range; check --from-key and --to-key")
        if args.trim_stored_versions and problems:
            problems.append("no stored version was trimmed, because the pass was not clean")
        elif args.trim_stored_versions:
            problems += await _trim(client, crds, confirmed=args.confirm)
    for problem in problems:
        print(f"error: {printable(problem)}", file=sys.stderr)
    return 1 if problems else 0


async def _absent(client: Client, namespace: str) -> bool:
    try:
        return not await get_or_none(client, NAMESPACES, None, namespace)
    except ApiError as error:
        if error.status != 403:
            raise
        raise TenureError(
            f"found nothing in the namespace {namespace}, and cannot tell whether it exists: "
            f"{error}; check the spelling of -n"
        ) from None


async def _pass(
    client: Client, migration: Migration, chosen: list[Served], *, trimming: bool
) -> dict[Served, Versions]:
    crds, total = {}, 0
    for each in chosen:
        total += await migration.size(each.resource)
        if trimming and (versions := await settled_versions(client, each)):
            crds[each] = versions
    started = time.monotonic()

    def progress() -> str:
        done, rate = migration.counts.total(), migration.visited / (time.monotonic() - started)
        left = format_span((total - done) / rate) if rate else "?"
        return f"progress: {done} of about {max(total, done)}, {rate:.0f} a second, {left} left"

    async def tick() -> None:
        while True:
            await asyncio.sleep(0.5 if _wipe() else 5)
            print(_wipe() + progress(), end="" if _wipe() else "\n", file=sys.stderr, flush=True)

    ticking = asyncio.create_task(tick())
    try:
        await migration.migrate({each: crds.get(each) for each in chosen})
    finally:
        ticking.cancel()
        print(_wipe() + progress(), file=sys.stderr)
    return crds


def _summarize(migration: Migration, *, confirmed: bool) -> None:
    counts = migration.counts
    tally = " ".join(f"{name}={counts[name]}" for name in (ERROR, IGNORED, UNCHANGED, MIGRATED))
    if not confirmed:
        _say("info: this is a dry run, and nothing was written; add --confirm to migrate")
    _say(f"summary: total={counts.total()} {tally}")
    if migration.failed:
        names = ",".join(resource.name for resource in migration.failed)
        _say(f"info: to rerun only failing resources, add --include={names}")


async def _trim(client: Client, crds: dict[Served, Versions], *, confirmed: bool) -> list[str]:
    problems = []
    for served, versions in crds.items():
        if not versions.trimmable:
            continue
        if not versions.in_force(served) or (confirmed and not await trim(client, versions)):
            problems.append(
                f"{versions.name} was not trimmed: its versions changed; run this again"
            )
        else:
            verb = "trimmed" if confirmed else "would trim"
            old = ", ".join(versions.trimmable)
            _say(f"info: {verb} {old} from the stored versions of {versions.name}")
    return problems
