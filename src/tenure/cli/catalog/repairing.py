"""The repairs. Each says what it would do, and does so only with `--confirm`."""

from argparse import Namespace
from collections.abc import Awaitable, Callable

from tenure.catalog.api.kinds import BINDINGS, INSTANCES
from tenure.errors import TenureError
from tenure.kube.client import Client
from tenure.orders import claims, repairs
from tenure.orders.lookup import CatalogLookup
from tenure.text import printable

KINDS = {"instance": INSTANCES, "binding": BINDINGS}
DRY_RUN = "this is a dry run, and nothing was changed; add --confirm to go ahead"


async def _targets(
    lookup: CatalogLookup,
    args: Namespace,
    everything: Callable[[Client, str | None], Awaitable[list[repairs.Target]]],
) -> list[repairs.Target]:
    if args.all_namespaces and args.namespace:
        raise TenureError("argument -n: not allowed with argument -A; give one of them")
    if (args.all or args.all_namespaces) and not args.kind:
        namespace = None if args.all_namespaces else lookup.namespace
        return await everything(lookup.client, namespace)
    if args.name and not (args.all or args.all_namespaces):
        return await repairs.named(lookup, KINDS[args.kind], args.name)
    raise TenureError("give one of instance NAME, binding NAME, --all and --all-namespaces")


async def claim(lookup: CatalogLookup, args: Namespace) -> int:
    targets = await _targets(lookup, args, repairs.brokered)
    cluster = await claims.cluster_of(lookup.client, targets)
    targets = claims.unclaimed(targets, cluster)
    for resource, obj in targets:
        print(printable(claims.consequence(resource, obj, cluster)), flush=True)
        if args.confirm:
            await claims.claim(lookup, resource, obj, cluster)
    print("claimed" if args.confirm and targets else DRY_RUN if targets else "nothing to claim")
    return 0


async def abandon(lookup: CatalogLookup, args: Namespace) -> int:
    targets = await _targets(lookup, args, repairs.everything)
    repairs.check_abandonable(targets)
    for resource, obj in targets:
        # Printed first, since the object may be the last record of these ids.
        print(printable(repairs.consequence(resource, obj)), flush=True)
        if args.confirm:
            await repairs.abandon(lookup, resource, obj)
    print("abandoned" if args.confirm and targets else DRY_RUN if targets else "nothing to abandon")
    return 0


async def undelete(lookup: CatalogLookup, args: Namespace) -> int:
    broker = await lookup.broker(args.name)
    await repairs.check_undeletable(lookup, broker)
    url = printable(broker["spec"]["url"])
    if args.confirm:
        await repairs.undelete(lookup, broker)
        print(f"broker {args.name} is back, at {url}")
    else:
        print(f"broker {args.name} would be created again, at {url}, and keep its instances")
        print(DRY_RUN)
    return 0
