"""Whether instances and bindings still need a broker.

Only the API server is asked. A new leader's caches may be behind, and during an uninstall the
caches of deleted CRDs fail, which stops every controller that reads them.
"""

from contextlib import suppress

from tenure import ApiError, Kube, NotServed, Object
from tenure.catalog.api.kinds import (
    BINDINGS,
    CRDS,
    INSTANCES,
    broker_of,
    family_of,
    name_of,
    use_key,
)
from tenure.catalog.rules.progress import is_owed
from tenure.catalog.shared.catalog import Catalog, uses
from tenure.objects import Resource

LONGEST_RECHECK = 5.0


def recheck(catalog: Catalog, obj: Object) -> float:
    """Return how long a finalizer waits before it asks `is_needed` again."""
    return min(catalog.memory.backoff.next_wait(obj, "needed"), LONGEST_RECHECK)


async def listed(
    kube: Kube, resource: Resource, namespace: str | None, labels: str = ""
) -> list[Object]:
    """List one of the catalog's resources. A deleted CRD has no objects."""
    try:
        return await kube.list(name_of(resource), namespace, labels=labels)
    except (ApiError, NotServed) as error:
        gone = isinstance(error, NotServed) or error.status == 404
        # A proxy, or an API server that is starting, may answer 404 too.
        if not gone or await kube.get(f"{CRDS}/v1", resource.name):
            raise
        return []


async def is_needed(catalog: Catalog, kube: Kube, broker: Object) -> bool:
    """Whether any instance or binding must still be deleted at `broker`."""
    family, name, uid = family_of(broker), broker["metadata"]["name"], broker["metadata"]["uid"]
    home, witnesses = family.home(broker), catalog.memory.witnesses
    needs = {use_key(family.brokers, home, name)}

    def needs_broker(obj: Object | None) -> bool:
        latest = obj and catalog.latest(obj)
        return bool(latest and is_owed(latest) and needs.intersection(uses(latest)))

    # One object that needed the broker last time spares us the lists.
    with suppress(ApiError, NotServed):
        if uid in witnesses and needs_broker(await kube.fresh(witnesses[uid])):
            return True
    witnesses.pop(uid, None)
    # An instance that is restored, or written by the original catalog, records only its class.
    needs |= {
        use_key(family.classes, home, service["metadata"]["name"])
        for service in await listed(kube, family.classes, home)
        if broker_of(service) == name
    }
    for resource in (INSTANCES, BINDINGS):
        if witness := next(filter(needs_broker, await listed(kube, resource, home)), None):
            witnesses[uid] = witness
            return True
    return False
