"""The actions that change something. Each makes its write, then waits for the manager."""

import asyncio
import sys
from argparse import Namespace

from tenure.cli.output import warn
from tenure.orders import placing
from tenure.orders.arguments import Arguments
from tenure.orders.lookup import CatalogLookup
from tenure.orders.waiting import Goal, Order, Unfulfilled, Wait, condition
from tenure.text import printable


async def provision(lookup: CatalogLookup, args: Namespace) -> int:
    given = Arguments(args.param, args.params_json, args.secret)
    order = await placing.provision(lookup, args.name, args.service, args.plan, args.broker, given)
    return await _wait_for(lookup, args, order, "is ready")


async def import_(lookup: CatalogLookup, args: Namespace) -> int:
    given = Arguments(args.param, args.params_json, args.secret)
    order = await placing.provision(
        lookup, args.name, args.service, args.plan, args.broker, given, args.external_id
    )
    return await _wait_for(lookup, args, order, "is ready")


async def rotate(lookup: CatalogLookup, args: Namespace) -> int:
    order = await placing.rotate(lookup, args.name)
    return await _wait_for(lookup, args, order, "has new credentials")


async def bind(lookup: CatalogLookup, args: Namespace) -> int:
    given = Arguments(args.param, args.params_json, args.secret)
    name = args.name or args.instance
    secret = args.secret_name or name
    order = await placing.bind(lookup, name, args.instance, secret, given)
    return await _wait_for(lookup, args, order, f"is ready, in the Secret {secret}")


async def unbind(lookup: CatalogLookup, args: Namespace) -> int:
    if not (orders := await placing.unbind(lookup, args.instance, args.name)):
        print(f"instance {args.instance} has no bindings")
    waits = (_wait_for(lookup, args, order, "is deleted") for order in orders)
    return max(await asyncio.gather(*waits), default=0)


async def deprovision(lookup: CatalogLookup, args: Namespace) -> int:
    return await _wait_for(lookup, args, await placing.deprovision(lookup, args.name), "is deleted")


async def sync(lookup: CatalogLookup, args: Namespace) -> int:
    return await _wait_for(lookup, args, await placing.sync(lookup, args.name), "is synced")


async def _wait_for(lookup: CatalogLookup, args: Namespace, order: Order, outcome: str) -> int:
    def tell(news: str) -> None:
        print(printable(f"{order}: {news}"), file=sys.stderr, flush=True)

    if not args.wait:
        print(f"{order}: {args.action.__name__.rstrip('_')} requested")
        return 0
    try:
        obj = await Wait(lookup.client, order, tell).finish(args.timeout)
    except Unfulfilled as failure:
        warn(str(failure))
        return 1
    # A broker is Ready even if entries were left out, and an import even if its plan is another.
    note = condition(obj, "Ready").get("message") if args.action in (sync, import_) else None
    if order.goal is Goal.GONE and obj["spec"].get("deletionPolicy") == "Retain":
        note = f"its deletionPolicy is Retain, so the broker keeps {obj['spec'].get('externalID')}"
    if order.goal is Goal.ROTATED and obj["status"].get("inherited"):
        note = "those from the other cluster stay valid until tenure catalog claim"
    print(printable(f"{order} {outcome}" + (f": {note}" if note else "")))
    return 0
