"""Browse the service catalog, and order from it.

Orders wait until they are done. Exit status 1 means that one failed or timed out.
"""

import argparse
import asyncio
from collections.abc import Awaitable, Callable

from tenure.catalog.api.kinds import CLUSTER, FAMILIES, NAMESPACED
from tenure.cli.catalog import browsing, ordering, repairing
from tenure.cli.cluster import connect
from tenure.cli.output import add_output_flag, warn
from tenure.durations import seconds
from tenure.election.flags import add_cluster_flags
from tenure.election.settings import check_namespace, parse_address
from tenure.errors import TenureError
from tenure.orders.lookup import CatalogLookup, check_name

EXAMPLE = """examples:
  tenure catalog sample-broker --listen 127.0.0.1:8080
  tenure catalog sync sample
  tenure catalog marketplace
  tenure catalog describe class sample-db
  tenure catalog provision orders --class sample-db --plan quick -p size=10
  tenure catalog bind orders --secret-name orders-db
  tenure catalog rotate orders
  tenure catalog unbind orders
  tenure catalog deprovision orders
  tenure catalog import legacy --class sample-db --plan quick --external-id 4f1c
  tenure catalog claim --all --confirm
  tenure catalog abandon instance legacy --confirm
  tenure catalog undelete broker sample --confirm"""
SCOPE_NAMES = {"all": FAMILIES, "cluster": (CLUSTER,), "namespace": (NAMESPACED,)}

Action = Callable[[CatalogLookup, argparse.Namespace], Awaitable[int]]
Flags = Callable[[argparse.ArgumentParser], None]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXAMPLE
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def add(action: Action, summary: str, *groups: Flags) -> argparse.ArgumentParser:
        command = actions.add_parser(
            action.__name__.rstrip("_"), help=summary, description=summary, epilog=EXAMPLE
        )
        command.set_defaults(action=action, scope="all")
        for group in (*groups, _namespace_flag, add_cluster_flags):
            group(command)
        return command

    add(browsing.marketplace, "list the classes and plans on offer", _offer_flags, add_output_flag)

    summary = "show one class, plan, instance, binding or broker"
    flag = add(browsing.describe, summary, _offer_flags, add_output_flag).add_argument
    flag("kind", choices=browsing.KINDS, help="what to describe")
    flag("name", metavar="NAME", help="its name; CLASS/PLAN for a plan")

    add(ordering.provision, "create an instance", _instance_flags)

    summary = "take over an instance that was made elsewhere"
    flag = add(ordering.import_, summary, _instance_flags).add_argument
    flag(
        "--external-id", metavar="ID", type=_identifier, required=True, help="its id at the broker"
    )

    summary = "put an instance's credentials in a Secret"
    flag = add(ordering.bind, summary, _parameter_flags, _wait_flags).add_argument
    flag("instance", metavar="INSTANCE", type=check_name)
    flag("--name", type=check_name, help="the new binding (default: the instance's name)")
    flag("--secret-name", metavar="NAME", type=check_name, help="default: the binding's name")

    flag = add(ordering.rotate, "replace a binding's credentials", _wait_flags).add_argument
    flag("name", metavar="NAME", type=check_name, help="the binding")

    summary = "delete one binding, or all those of an instance"
    flag = add(ordering.unbind, summary, _wait_flags).add_argument
    flag("instance", metavar="INSTANCE", type=check_name, nargs="?")
    flag("--name", type=check_name, help="the one binding to delete")

    flag = add(ordering.deprovision, "delete an instance", _wait_flags).add_argument
    flag("name", metavar="NAME", type=check_name, help="the instance")

    flag = add(ordering.sync, "fetch a broker's catalog now", _scope_flag, _wait_flags).add_argument
    flag("kind", metavar="broker", nargs="?", choices=["broker"], help="as svcat has it")
    flag("name", metavar="NAME", help="the broker")

    summary = "let this cluster update and delete what was restored from another"
    flag = add(repairing.claim, summary, _target_flags, _confirm_flag).add_argument
    flag("--all", action="store_true", help="the namespace's instances and bindings")
    flag("-A", "--all-namespaces", action="store_true", help="those of every namespace")

    summary = "delete a stuck object, and leave at the broker whatever it holds"
    flag = add(repairing.abandon, summary, _target_flags, _confirm_flag).add_argument
    flag("--all", action="store_true", help="the namespace's instances, bindings and brokers")
    flag("-A", "--all-namespaces", action="store_true", help="the whole catalog, to uninstall it")

    summary = "bring back a broker that is being deleted"
    flag = add(repairing.undelete, summary, _scope_flag, _confirm_flag).add_argument
    flag("kind", metavar="broker", choices=["broker"])
    flag("name", metavar="NAME", help="the broker")

    summary = "run a broker that keeps imaginary databases in memory"
    sample = actions.add_parser("sample-broker", help=summary, description=summary, epilog=EXAMPLE)
    sample.set_defaults(action=None)
    flag = sample.add_argument
    flag(
        "--listen", metavar="HOST:PORT", type=parse_address, required=True, help="port 0 picks one"
    )
    flag("--delay", metavar="DURATION", default="3s", help="of the slow plan (default: 3s)")


def execute(args: argparse.Namespace) -> int:
    return asyncio.run(_visit(args)) if args.action else _sample_broker(args)


async def _visit(args: argparse.Namespace) -> int:
    async with connect(args) as client:
        lookup = CatalogLookup(
            client, args.namespace or client.config.namespace, SCOPE_NAMES[args.scope], warn
        )
        return int(await args.action(lookup, args))


def _sample_broker(args: argparse.Namespace) -> int:
    delay = seconds(args.delay, "delay")
    try:
        from tenure.catalog.sample_broker import serve
    except ModuleNotFoundError:
        raise TenureError(
            "the broker extra is not installed; run pip install '.[broker]' in a clone of Tenure"
        ) from None
    host, port = args.listen
    serve(host, port, delay)
    return 0


def _namespace_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-n", "--namespace", metavar="NS", type=check_namespace, help="default: the context's"
    )


def _scope_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scope", choices=SCOPE_NAMES, default="all", help="which brokers count")


def _offer_flags(parser: argparse.ArgumentParser) -> None:
    _scope_flag(parser)
    parser.add_argument("--broker", metavar="NAME", help="only this broker's classes")


def _instance_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", type=check_name, help="the new instance")
    add("--class", dest="service", metavar="CLASS", required=True, help="as the marketplace lists")
    add("--plan", help="default: the class's only plan")
    for group in (_offer_flags, _parameter_flags, _wait_flags):
        group(parser)


def _target_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("kind", nargs="?", choices=repairing.KINDS, help="an instance takes its bindings along")
    add("name", metavar="NAME", nargs="?", type=check_name)


def _confirm_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--confirm", action="store_true", help="without it, this is a dry run")


def _identifier(text: str) -> str:
    if not (text.isprintable() and text.strip()):
        raise TenureError(
            "--external-id is empty or not text; give the instance's id at the broker"
        )
    return text.strip()


def _parameter_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("parameters").add_argument
    add("-p", "--param", metavar="KEY=VALUE", action="append", default=[], help="one parameter")
    add("--params-json", metavar="JSON", help="an object of parameters")
    add(
        "-s",
        "--secret",
        metavar="NAME[KEY]",
        action="append",
        default=[],
        help="a Secret's key that holds an object of parameters",
    )


def _wait_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("waiting").add_argument
    add("--timeout", metavar="DURATION", type=_timeout, default="10m", help="default: 10m")
    add(
        "--wait",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="whether to wait until it is done (default: wait)",
    )


def _timeout(text: str) -> float:
    if not (value := seconds(text, "timeout", longest_hours=168)):
        raise TenureError("--timeout must be positive; give --no-wait in order not to wait")
    return value
