"""Claiming restored objects for this cluster."""

from tenure import ApiError, TenureError, key_of
from tenure.catalog.api.kinds import BINDINGS, CLAIMED_BY
from tenure.catalog.rules.inheritance import inherited_ids
from tenure.kube.client import Client
from tenure.kube.resources import NAMESPACES, Object, Resource
from tenure.orders.lookup import CatalogLookup
from tenure.orders.repairs import Target


async def cluster_of(client: Client, targets: list[Target]) -> str:
    """Return this cluster's name in a claim. A tenant learns it from a status."""
    try:
        system = await client.request("GET", NAMESPACES.path(None, "kube-system"))
    except ApiError as error:
        if error.status != 403:
            raise
    else:
        return str(system["metadata"]["uid"])
    statuses = [obj.get("status") or {} for _, obj in targets]
    if not all(statuses):
        raise TenureError("no manager has seen all of these objects yet; try again once one has")
    return next((str(status["claimAs"]) for status in statuses if "claimAs" in status), "")


def unclaimed(targets: list[Target], cluster: str) -> list[Target]:
    return [(kind, obj) for kind, obj in targets if cluster and inherited_ids(obj, cluster)]


def consequence(resource: Resource, obj: Object, cluster: str) -> str:
    """Say what claiming `obj` allows."""
    ids = ", ".join(inherited_ids(obj, cluster))
    if "deletionTimestamp" in obj["metadata"] and obj["spec"].get("deletionPolicy") != "Retain":
        effect = f"it is being deleted, so the broker will delete {ids} at once"
    elif resource is BINDINGS:
        effect = f"a rotation or a deletion here, even an earlier one, will revoke {ids}"
    else:
        effect = f"an edit or a deletion here, even an earlier one, will reach {ids} at the broker"
    return f"{resource.kind} {key_of(obj)}: {effect}"


async def claim(lookup: CatalogLookup, resource: Resource, obj: Object, cluster: str) -> None:
    await lookup.patch(resource, obj, metadata={"annotations": {CLAIMED_BY: cluster}})
