"""The write behind each command. Every check that can refuse a command runs before its write."""

from contextlib import suppress

from tenure import ApiError, TenureError
from tenure.catalog.api.kinds import BINDINGS, INSTANCES, SIGNING, family_of
from tenure.catalog.rules.inheritance import ADVICE, IN_USE
from tenure.catalog.shared.catalog import family_in, placement_of
from tenure.catalog.shared.references import is_removed
from tenure.kube.objects import key_of, true_condition
from tenure.kube.resources import Object, Resource
from tenure.kube.retry import Retry
from tenure.orders.arguments import Arguments
from tenure.orders.lookup import CatalogLookup, Offer, choices, choose, name
from tenure.orders.waiting import Goal, Order


async def provision(
    lookup: CatalogLookup,
    instance: str,
    wanted: str,
    plan_name: str | None,
    broker: str | None,
    given: Arguments,
    adopted: str = "",
) -> Order:
    """Create an instance. With `adopted`, it takes over the one that has this id at the broker."""
    offers = await lookup.offers()
    offer = choose(offers if broker is None else await lookup.offers(broker), wanted)
    service, plan = offer.service, offer.plan(plan_name)
    if plan not in offer.available and not adopted:
        what = f"{name(service)}/{name(plan)}"
        raise TenureError(f"{what} is no longer offered; see 'tenure catalog marketplace'")
    family = family_of(service)
    form = "ExternalID" if _has_namesake(offer, offers) else "ExternalName"
    spec = {
        family.field(what + form): entry["spec"][f"e{form[1:]}"]
        for what, entry in (("Class", service), ("Plan", plan))
    }
    defaults = (entry["spec"].get("defaultProvisionParameters") for entry in (service, plan))
    schema = plan["spec"].get("instanceCreateParameterSchema") or {}
    if adopted:
        # The instance has its parameters already.
        schema = {key: value for key, value in schema.items() if key != "required"}
        spec |= {"externalID": adopted, "adopt": True}
    spec |= given.spec(schema, *defaults)
    return await _create(lookup, INSTANCES, instance, spec)


async def bind(
    lookup: CatalogLookup, binding: str, instance: str, secret: str, given: Arguments
) -> Order:
    found = await lookup.find(INSTANCES, instance)
    if "deletionTimestamp" in found["metadata"]:
        raise TenureError(f"the instance {instance} is being deleted; provision another")
    failure = true_condition(found.get("status"), "Failed")
    if failure and found["status"].get("provisionStatus") != "Provisioned":
        raise TenureError(f"the instance {instance} was not provisioned: {failure.get('message')}")
    spec = {"instanceRef": {"name": instance}, "secretName": secret}
    spec |= given.spec(await _binding_schema(lookup, found))
    return await _create(lookup, BINDINGS, binding, spec)


async def unbind(lookup: CatalogLookup, instance: str | None, binding: str | None) -> list[Order]:
    """Delete one binding, or all the bindings of an instance."""
    if binding:
        bindings = [await lookup.find(BINDINGS, binding)]
        if instance not in (None, actual := bindings[0]["spec"]["instanceRef"]["name"]):
            raise TenureError(f"the binding {binding} is to {actual}, not {instance}; check both")
    elif not instance:
        raise TenureError("nothing was named; give an instance, or --name BINDING")
    elif not (bindings := await bindings_of(lookup, instance)):
        await lookup.find(INSTANCES, instance)
    for each in bindings:
        _check_claimed(each)
    return [await _delete(lookup, BINDINGS, each) for each in bindings]


async def deprovision(lookup: CatalogLookup, instance: str) -> Order:
    found = await lookup.find(INSTANCES, instance)
    check_unprotected(found)
    _check_claimed(found)
    # A deletion cannot be undone, and would deprovision by surprise after the last unbind.
    bindings = await bindings_of(lookup, instance)
    if bound := [name(each) for each in bindings if "deletionTimestamp" not in each["metadata"]]:
        raise TenureError(
            f"the instance {instance} still has bindings ({choices(bound)}); "
            f"run 'tenure catalog unbind {instance} -n {lookup.namespace}' first"
        )
    return await _delete(lookup, INSTANCES, found)


async def sync(lookup: CatalogLookup, wanted: str) -> Order:
    broker = await lookup.broker(wanted)
    resource = family_of(broker).brokers
    requests = broker["spec"].get("relistRequests", 0) + 1
    patched = await lookup.patch(resource, broker, spec={"relistRequests": requests})
    return Order(resource, patched, Goal.SYNCED, new=True)


async def rotate(lookup: CatalogLookup, binding: str) -> Order:
    found = await lookup.find(BINDINGS, binding)
    if (
        "externalProperties" not in found.get("status", {})
        or "deletionTimestamp" in found["metadata"]
    ):
        raise TenureError(f"the binding {binding} has no credentials to rotate; see its status")
    served, asked = (found[part].get("rotationRequests", 0) for part in ("status", "spec"))
    patched = await lookup.patch(BINDINGS, found, spec={"rotationRequests": max(served, asked) + 1})
    return Order(BINDINGS, patched, Goal.ROTATED, new=True)


def check_unprotected(obj: Object) -> None:
    if obj["spec"].get("deletionProtection") and "deletionTimestamp" not in obj["metadata"]:
        advice = "set its spec.deletionProtection to false first"
        raise TenureError(f"the instance {key_of(obj)} is protected; {advice}")


def _check_claimed(obj: Object) -> None:
    """A deletion cannot be taken back, so refuse one that would only wait for a claim."""
    if obj.get("status", {}).get("inherited") and obj["spec"].get("deletionPolicy") != "Retain":
        raise TenureError(f"{key_of(obj)} is not claimed, since {IN_USE}; {ADVICE}")


async def bindings_of(lookup: CatalogLookup, instance: str) -> list[Object]:
    return [b for b in await lookup.all(BINDINGS) if b["spec"]["instanceRef"]["name"] == instance]


def _has_namesake(offer: Offer, offers: list[Offer]) -> bool:
    key = offer.service["kind"], name(offer.service)
    offered = [each.service for each in offers if not is_removed(each.service)]
    return sum((service["kind"], name(service)) == key for service in offered) > 1


async def _binding_schema(lookup: CatalogLookup, instance: Object) -> Object | None:
    if not (placement := placement_of(instance)):
        return None
    try:
        plan = await lookup.get(family_in(placement).plans, placement["planName"])
    except ApiError as error:
        # A user who binds need not be allowed to read plans. The manager checks parameters too.
        if error.status != 403:
            raise
        return None
    return plan and plan["spec"].get("serviceBindingCreateParameterSchema")


async def _create(lookup: CatalogLookup, resource: Resource, wanted: str, spec: Object) -> Order:
    """Create the object. If an equal object exists, return that, so a command can be repeated."""
    body = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": wanted}}
    body["spec"] = {key: value for key, value in spec.items() if value}
    try:
        created = await lookup.client.request(
            "POST", resource.path(lookup.namespace), body=body, retry=Retry.REFUSALS
        )
    except ApiError as error:
        if not error.is_conflict(resource) or not (existing := await lookup.get(resource, wanted)):
            raise
    else:
        return Order(resource, created, Goal.READY, new=True)
    order = Order(resource, existing, Goal.READY, new=False)
    if "deletionTimestamp" in existing["metadata"]:
        raise TenureError(f"the {order} is still being deleted; wait, or choose another name")
    actual = {"secretName": wanted} | existing["spec"]
    if other := [key for key in spec if (actual.get(key) or None) != (spec[key] or None)]:
        raise TenureError(f"the {order} exists, and differs in {other[0]}; choose another name")
    return order


async def _delete(lookup: CatalogLookup, resource: Resource, obj: Object) -> Order:
    metadata = obj["metadata"]
    options = {"preconditions": {"uid": metadata["uid"]}}
    user = None if obj["spec"].get("deletedBy") else await _announce(lookup, resource, obj)
    try:
        answer = await lookup.client.request(
            "DELETE",
            resource.path(lookup.namespace, metadata["name"]),
            body=options,
            retry=Retry.REFUSALS,
        )
    except ApiError as error:
        if not error.is_missing(resource):
            raise
        answer = obj
    if user:
        with suppress(ApiError):
            await lookup.patch(resource, obj, spec={"deletedBy": user})
    # The answer is a Status if no finalizer held the object.
    held = answer if answer["kind"] == resource.kind else obj
    return Order(resource, held, Goal.GONE, new="deletionTimestamp" not in metadata)


async def _announce(lookup: CatalogLookup, resource: Resource, obj: Object) -> Object | None:
    """Ask the manager to wait for `spec.deletedBy`, and return the identity to put there.

    The API server does not record who deletes. The name is stored after the deletion, because
    before it, the name could end up on somebody else's. A user who may not patch stays unnamed.
    """
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    with suppress(ApiError):
        path = f"/apis/{review['apiVersion']}/selfsubjectreviews"
        user: Object = (await lookup.client.request("POST", path, body=review))["status"][
            "userInfo"
        ]
        await lookup.patch(resource, obj, metadata={"annotations": {SIGNING: "true"}})
        return user
    return None
