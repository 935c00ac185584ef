"""Keeps a broker's authentication Secret until nothing is left to delete at that broker."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from tenure import Cache, Context, Kube, Manager, Object, key_of
from tenure.catalog.api.kinds import BROKER_AUTH, CLUSTER, COPY_OF, FAMILIES, family_of
from tenure.catalog.brokers.usage import is_needed, listed, recheck
from tenure.catalog.rules.problems import Blocked
from tenure.catalog.shared.catalog import Catalog
from tenure.catalog.shared.endpoints import auth_secret_of, protect_secret, spare_name
from tenure.objects import annotations_of, finalizers_of, join_key

# Nothing tells this controller when a broker turns to another Secret.
REVIEW = 600.0


def secret_keys(broker: Object) -> Iterator[str]:
    """Yield the keys of a broker's Secret and of that Secret's copy."""
    if reference := auth_secret_of(broker):
        _, namespace, name = reference
        yield join_key(namespace, name)
        if family_of(broker) is not CLUSTER:
            yield join_key(namespace, spare_name(name))


async def guard(catalog: Catalog, kube: Kube, broker: Object) -> bool:
    """Protect the broker's Secret, as after a `kubectl replace`. Return False if there is none."""
    if not (reference := auth_secret_of(broker)):
        return True
    _, namespace, name = reference
    with suppress(Blocked):
        if secret := await kube.get("secrets", name, namespace):
            await protect_secret(kube, secret)
            if family_of(broker) is not CLUSTER:
                await _copy(catalog, kube, secret)
            return True
    return False


async def _copy(catalog: Catalog, kube: Kube, secret: Object) -> None:
    """A Secret that is replaced while no manager runs can go with its namespace. A copy cannot."""
    name, namespace = secret["metadata"]["name"], secret["metadata"]["namespace"]
    data = {
        k: v
        for k, v in (secret.get("data") or {}).items()
        if k in ("username", "password", "token")
    }
    if copy := await kube.get("secrets", spare_name(name), namespace):
        if COPY_OF not in annotations_of(copy):
            return
        copy = await protect_secret(kube, copy)
        if (copy.get("data") or {}) != data:
            await kube.replace(copy | {"data": data})
    elif "deletionTimestamp" not in (catalog.namespaces.get(namespace) or {}).get("metadata", {}):
        metadata = {"name": spare_name(name), "namespace": namespace, "finalizers": [BROKER_AUTH]}
        metadata |= {"labels": {BROKER_AUTH: "true"}, "annotations": {COPY_OF: name}}
        await kube.create(
            {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
        )


async def give_up(kube: Kube, secrets: Cache[Object], broker: Object) -> None:
    """Have the Secrets of a broker that is going looked at again, by changing their label."""
    for namespace, _, name in (key.partition("/") for key in secret_keys(broker)):
        if secret := secrets.get(name, namespace):
            metadata = {"labels": {BROKER_AUTH: broker["metadata"]["uid"]}}
            metadata["resourceVersion"] = secret["metadata"]["resourceVersion"]
            await kube.patch(secret, {"metadata": metadata})


def install(manager: Manager, catalog: Catalog, secrets: Cache[Object]) -> None:
    async def reconcile(secret: Object, ctx: Context) -> None:
        for broker in await _users(ctx.kube, secret):
            leaving = "deletionTimestamp" in broker["metadata"]
            if not leaving or await is_needed(catalog, ctx.kube, broker):
                ctx.requeue(REVIEW)
                return
        if COPY_OF in annotations_of(secret):
            await ctx.kube.delete(secret)
            return
        metadata = secret["metadata"]
        # The label and the finalizer must go together, and only if the Secret is unchanged.
        patch = {
            "labels": {BROKER_AUTH: None},
            "finalizers": [each for each in finalizers_of(secret) if each != BROKER_AUTH],
            "resourceVersion": metadata["resourceVersion"],
        }
        await ctx.kube.patch(secret, {"metadata": patch})
        # While the Secret is still cached, another reconcile would put the finalizer back.
        while (left := secrets.get(metadata["name"], metadata["namespace"])) and (
            left["metadata"]["resourceVersion"] == metadata["resourceVersion"]
        ):
            await asyncio.sleep(0.05)

    async def finalize(secret: Object, ctx: Context) -> None:
        for broker in await _users(ctx.kube, secret):
            if await is_needed(catalog, ctx.kube, broker):
                ctx.requeue(recheck(catalog, secret))
                return
        catalog.memory.backoff.forget(secret)

    manager.controller(secrets, finalizer=(BROKER_AUTH, finalize), name="broker-auth-secrets")(
        reconcile
    )


async def _users(kube: Kube, secret: Object) -> list[Object]:
    return [
        broker
        for family in FAMILIES
        for broker in await listed(kube, family.brokers, family.home(secret))
        if key_of(secret) in secret_keys(broker)
    ]
