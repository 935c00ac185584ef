"""Explain why a namespace is Terminating, or what its deletion would wait for.

Exit status: 0 when nothing blocks, 1 when something does, 2 when not
everything could be read.
"""

import argparse
import asyncio
from itertools import groupby

from tenure.admin.content import some_of
from tenure.admin.namespaces.blockers import Blocker, judge, seconds_since
from tenure.admin.namespaces.explain import Catalog, NamespaceFacts, gather
from tenure.catalog.api.kinds import BROKER_AUTH, FINALIZER, GROUP
from tenure.cli.cluster import connect
from tenure.cli.gathering import add_from_flag
from tenure.cli.output import add_output_flag, paint, print_document, warn, width, wrap
from tenure.controllers import LOCK
from tenure.election.flags import add_cluster_flags
from tenure.election.settings import check_namespace
from tenure.errors import TenureError
from tenure.inspection.times import format_span
from tenure.kube.resources import Object

CATALOG = Catalog(GROUP, frozenset({FINALIZER, BROKER_AUTH}), LOCK)
NAMED = 3


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "examples:\n  tenure namespace explain billing\n"
    parser.epilog += "  tenure namespace explain billing --from saved.yaml"
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    explain = commands.add_parser("explain", help="show what holds it", description=__doc__)
    explain.epilog = parser.epilog
    explain.add_argument("name", metavar="NAME", type=check_namespace)
    add_output_flag(explain)
    add_from_flag(explain.add_argument)
    add_cluster_flags(explain)


def execute(args: argparse.Namespace) -> int:
    found, blockers = _from_files(args) if args.paths else asyncio.run(_from_cluster(args))
    if args.output == "text":
        _show(found, blockers)
    else:
        print_document(_document(found, blockers), args.output)
    for gap in found.gaps:
        warn(gap)
    if set(found.gaps) - found.explained_gaps:
        return 2
    return 1 if blockers or (found.items and not found.namespace) else 0


async def _from_cluster(args: argparse.Namespace) -> tuple[NamespaceFacts, list[Blocker]]:
    async with connect(args) as client:
        found = await gather(client, args.name, CATALOG)
    return found, judge(found)


def _from_files(args: argparse.Namespace) -> tuple[NamespaceFacts, list[Blocker]]:
    from tenure.inspection.sources.files.namespace import saved_facts

    if args.kubeconfig or args.context or args.server:
        raise TenureError(
            "--from replaces the cluster; leave out --kubeconfig, --context and --server"
        )
    try:
        found = saved_facts(args.paths, args.name, CATALOG)
        blockers = judge(found)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        advice = "collect it again with kubectl get -o yaml"
        raise TenureError(f"an object in the evidence is malformed ({error!r}); {advice}") from None
    found.gaps.append(found.partial)
    found.explained_gaps |= {found.partial} if blockers else set()
    return found, blockers


def _deleted(found: NamespaceFacts) -> str | None:
    return found.namespace["metadata"].get("deletionTimestamp") if found.namespace else None


def _summary(found: NamespaceFacts, blockers: list[Blocker]) -> str:
    if not found.namespace:
        left = "It left objects behind; see" if found.items else "If it was ever forced, run"
        return f"The namespace {found.name} does not exist. {left}: tenure orphans"
    since = seconds_since(found, _deleted(found))
    if since is None:
        state, held, free = "is Active", "Its deletion would wait for:", "Nothing would block it."
    else:
        state = f"has been Terminating for {format_span(since)}"
        held, free = "It waits for:", "Nothing blocks it."
    verdict = held if blockers else "Not everything could be read." if found.gaps else free
    return f"The namespace {found.name} {state}. {verdict}"


def _rest(found: NamespaceFacts, blockers: list[Blocker]) -> dict[str, list[str]]:
    shown = {each.item for each in blockers}
    rest = (item for item in found.items if item not in shown)
    return {
        resource: [item.name for item in items]
        for resource, items in groupby(rest, lambda item: item.resource.name)
    }


def _document(found: NamespaceFacts, blockers: list[Blocker]) -> Object:
    def entry(blocker: Blocker) -> Object:
        fields: Object = {"type": blocker.type, "subject": blocker.subject}
        if item := blocker.item:
            fields |= {key: value for key, value in item.document().items() if key != "namespace"}
            fields |= {"creationTimestamp": item.created, "deletionTimestamp": item.deleted}
        return fields | {"causes": blocker.causes, "nextStep": blocker.next_step}

    return {
        "namespace": found.name,
        "phase": "Gone" if not found.namespace else "Terminating" if _deleted(found) else "Active",
        "deletionTimestamp": _deleted(found),
        "summary": _summary(found, blockers),
        "blockers": [entry(each) for each in blockers],
        "otherContent": _rest(found, blockers),
        "unread": found.gaps,
    }


def _show(found: NamespaceFacts, blockers: list[Blocker]) -> None:
    _say(_summary(found, blockers))
    for each in blockers:
        print()
        _say(each.subject, colour="bold")
        if item := each.item:
            ages = [f"Age: {format_span(seconds_since(found, item.created) or 0)}"]
            if (waited := seconds_since(found, item.deleted)) is not None and waited >= 0:
                ages.append(f"deleted {format_span(waited)} ago")
            _say(", ".join(ages), 2)
            if item.finalizers:
                _say(f"Finalizers: {', '.join(item.finalizers)}", 2)
        for cause in each.causes:
            _say(cause, 2)
        _say(f"Next: {each.next_step}", 2, "green")
    if rest := _rest(found, blockers):
        print("\nOther content:" if blockers else "\nContent:")
    for resource, names in rest.items():
        _say(f"{resource} ({len(names)}): {some_of(names, NAMED)}", 2)
    if blockers and _deleted(found):
        print("\nDo not force the namespace: whatever is in it would stay, as orphans.")


def _say(text: str, indent: int = 0, colour: str | None = None) -> None:
    lines = wrap(text, max(min(width() or 80, 100), 20), " " * indent, " " * 2 * indent)
    print(paint("\n".join(lines), colour))
