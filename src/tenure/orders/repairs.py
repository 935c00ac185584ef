"""Giving up a stuck object, and bringing back a deleted broker. Neither needs a manager."""

from contextlib import suppress

from tenure import ApiError, TenureError, key_of
from tenure.catalog.api.kinds import (
    BINDINGS,
    BROKER_AUTH,
    CLUSTER,
    COPY_OF,
    FINALIZER,
    INSTANCES,
    NAMESPACED,
    family_of,
)
from tenure.catalog.rules.progress import is_owed
from tenure.catalog.rules.rotations import other_ids
from tenure.catalog.shared.catalog import placement_of
from tenure.kube.client import JSON_PATCH, METADATA, Client
from tenure.kube.listwatch import Selection, pages
from tenure.kube.objects import (
    annotations_of,
    finalizer_removal,
    finalizers_of,
    is_owned_by,
    owners_of,
)
from tenure.kube.resources import Object, Resource
from tenure.orders.lookup import CatalogLookup
from tenure.orders.placing import check_unprotected

SECRETS = Resource("", "v1", "secrets", "Secret")

Target = tuple[Resource, Object]


async def named(lookup: CatalogLookup, resource: Resource, name: str) -> list[Target]:
    """Return a binding, or an instance and its bindings, in the order in which to abandon them."""
    obj = await lookup.find(resource, name)
    bindings = await _listed(lookup.client, Selection(BINDINGS, lookup.namespace))
    along = [t for t in bindings if t[1]["spec"]["instanceRef"]["name"] == name]
    return [*(along if resource is INSTANCES else ()), (resource, obj)]


async def everything(client: Client, namespace: str | None) -> list[Target]:
    """Return all that has one of the catalog's finalizers, in a namespace or in the cluster."""
    resources = [NAMESPACED.brokers, *([] if namespace else [CLUSTER.brokers])]
    selections = [Selection(resource, namespace) for resource in resources]
    if not namespace:
        selections.append(Selection(SECRETS, labels=BROKER_AUTH, metadata_only=True))
    others = [target for selection in selections for target in await _listed(client, selection)]
    return [*await brokered(client, namespace), *others]


async def brokered(client: Client, namespace: str | None) -> list[Target]:
    """Return the bindings and instances of a namespace, or of the cluster."""
    selections = [Selection(resource, namespace) for resource in (BINDINGS, INSTANCES)]
    return [target for selection in selections for target in await _listed(client, selection)]


async def _listed(client: Client, selection: Selection) -> list[Target]:
    try:
        listing = pages(client, selection)
        return [(selection.resource, obj) async for items, _ in listing for obj in items]
    except ApiError as error:
        # An uninstall may have got as far as this CRD.
        if error.status != 404:
            raise
        return []


def check_abandonable(targets: list[Target]) -> None:
    for _, obj in targets:
        if "spec" in obj:
            check_unprotected(obj)


def consequence(resource: Resource, obj: Object) -> str:
    """Say what abandoning `obj` leaves behind."""
    what = f"{resource.kind} {key_of(obj)}"
    if resource is SECRETS:
        copied = COPY_OF in annotations_of(obj)
        return f"{what}: {'this copy is deleted' if copied else 'it is no longer protected'}"
    if resource not in (INSTANCES, BINDINGS):
        return f"{what}: it is deleted, with its classes and plans"
    if not is_owed(obj):
        return f"{what}: the broker holds nothing for it"
    placement = placement_of(obj)
    broker = " at ".join(filter(None, map(placement.get, ("brokerName", "brokerURL"))))
    holder = f"the broker {broker}" if broker else "its broker"
    identifier = obj["spec"].get("externalID") or obj["metadata"]["uid"]
    if resource is BINDINGS:
        ids = [placement.get("bindingID", identifier), *other_ids(obj.get("status") or {})]
        return f"{what}: {holder} will still hold the binding {', '.join(ids)}; any Secret stays"
    ids = [f"{key} {placement[f'{key}ID']}" for key in ("service", "plan") if placement]
    return f"{what}: {holder} will still hold the instance {', '.join([identifier, *ids])}"


async def abandon(lookup: CatalogLookup, resource: Resource, obj: Object) -> None:
    """Delete `obj` with no call to its broker."""
    metadata = obj["metadata"]
    try:
        if resource is SECRETS and COPY_OF not in annotations_of(obj):
            await lookup.patch(resource, obj, metadata={"labels": {BROKER_AUTH: None}})
            return await _drop_finalizer(lookup, resource, obj, BROKER_AUTH)
        if resource in (INSTANCES, BINDINGS):
            # From here on, a manager that sees the deletion makes no call either.
            await lookup.patch(resource, obj, spec={"deletionPolicy": "Retain"})
        if resource is BINDINGS and "externalProperties" in obj.get("status", {}):
            await _keep_secret(lookup, obj)
        options = {"preconditions": {"uid": metadata["uid"]}, "propagationPolicy": "Background"}
        path = resource.path(metadata.get("namespace"), metadata["name"])
        await lookup.client.request("DELETE", path, body=options)
        finalizer = BROKER_AUTH if resource is SECRETS else FINALIZER
        return await _drop_finalizer(lookup, resource, obj, finalizer)
    except ApiError as error:
        if error.status == 404 and error.details.get("kind") == "namespaces":
            advice = f"run kubectl create namespace {metadata['namespace']}, and try again"
            raise TenureError(
                f"{key_of(obj)} accepts no change without its namespace; {advice}"
            ) from None
        # The last object takes a deleted CRD with it.
        if error.status != 404:
            raise
    return None


async def _keep_secret(lookup: CatalogLookup, binding: Object) -> None:
    path = SECRETS.path(binding["metadata"]["namespace"], binding["spec"]["secretName"])
    try:
        await _disown(
            lookup, SECRETS, await lookup.client.request("GET", path, accept=METADATA), binding
        )
    except ApiError as error:
        if not error.is_missing(SECRETS):
            raise


async def _disown(lookup: CatalogLookup, resource: Resource, child: Object, owner: Object) -> None:
    if is_owned_by(child, uid := owner["metadata"]["uid"]):
        others = [each for each in owners_of(child) if each["uid"] != uid]
        await lookup.patch(resource, child, metadata={"ownerReferences": others})


async def _drop_finalizer(
    lookup: CatalogLookup, resource: Resource, obj: Object, finalizer: str
) -> None:
    path = resource.path(obj["metadata"].get("namespace"), obj["metadata"]["name"])
    guard = {"op": "test", "path": "/metadata/uid", "value": obj["metadata"]["uid"]}
    for attempts_left in reversed(range(5)):
        # An empty patch reads the object, and fails if the name has a new uid.
        latest = await lookup.patch(resource, obj)
        if finalizer not in finalizers_of(latest):
            return
        try:
            patch = [guard, *finalizer_removal(latest, finalizer)]
            await lookup.client.request("PATCH", path, body=patch, content_type=JSON_PATCH)
            return
        except ApiError as error:
            # Somebody else has changed the finalizers.
            if error.status != 422 or not attempts_left:
                raise


async def check_undeletable(lookup: CatalogLookup, broker: Object) -> None:
    metadata, resource = broker["metadata"], family_of(broker).brokers
    if "deletionTimestamp" not in metadata:
        raise TenureError(f"the broker {metadata['name']} is not being deleted; check the name")
    if others := [each for each in finalizers_of(broker) if each != FINALIZER]:
        raise TenureError(f"the broker also waits for the finalizer {others[0]}; remove that first")
    try:
        await _create_again(lookup, broker, dryRun="All")
    except ApiError as error:
        # That the name is taken is the last thing that the server checks.
        if not error.is_conflict(resource):
            raise TenureError(f"the broker could not be created again: {error}") from None


async def undelete(lookup: CatalogLookup, broker: Object) -> None:
    """Replace a broker that is being deleted by an equal one. Its classes and plans stay."""
    family = family_of(broker)
    for resource in (family.classes, family.plans):
        for entry in await lookup.all(resource):
            await _disown(lookup, resource, entry, broker)
    with suppress(ApiError):
        await _drop_finalizer(lookup, family.brokers, broker, FINALIZER)
    try:
        await _create_again(lookup, broker)
    except TenureError as error:
        raise TenureError(
            f"the broker was not created again: {error}; apply its manifest"
        ) from None


async def _create_again(lookup: CatalogLookup, broker: Object, **params: str) -> None:
    kept = ("name", "labels", "annotations", "ownerReferences")
    body = {key: broker[key] for key in ("apiVersion", "kind", "spec")}
    body["metadata"] = {k: v for k, v in broker["metadata"].items() if k in kept}
    path = family_of(broker).brokers.path(lookup.namespace)
    await lookup.client.request("POST", path, body=body, params=params)
