"""Keeps a broker's authentication Secret until nothing is left to delete at that broker."""

import asyncio
from collections.abc import Iterator

from tenure import Context, Kube, Manager, key_of
from tenure.catalog.api.kinds import BROKER_AUTH, FAMILIES, name_of
from tenure.catalog.brokers.usage import RECHECK, if_deleted, is_needed
from tenure.catalog.shared.catalog import Catalog
from tenure.catalog.shared.endpoints import auth_secret_of
from tenure.kube.objects import finalizers_of, join_key
from tenure.kube.resources import Object


def _secret_key(broker: Object) -> Iterator[str]:
    if reference := auth_secret_of(broker):
        yield join_key(*reference[1:])


def install(manager: Manager, catalog: Catalog) -> None:
    secrets = manager.cache(
        "secrets", labels=BROKER_AUTH, metadata_only=True, indexes={"deleted": if_deleted}
    )
    caches = [manager.cache(name_of(s.brokers), indexes={"secret": _secret_key}) for s in FAMILIES]

    def cached_users(secret: Object) -> list[Object]:
        return [broker for cache in caches for broker in cache.list("secret", key_of(secret))]

    async def reconcile(secret: Object, ctx: Context) -> None:
        if cached_users(secret) or await _users(ctx.kube, secret):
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
            BROKER_AUTH not in (left["metadata"].get("labels") or {})
        ):
            await asyncio.sleep(0.05)

    async def any_needed(kube: Kube, brokers: list[Object]) -> bool:
        return any([await is_needed(catalog, kube, broker) for broker in brokers])

    async def finalize(secret: Object, ctx: Context) -> None:
        if await any_needed(ctx.kube, cached_users(secret)) or await any_needed(
            ctx.kube, await _users(ctx.kube, secret)
        ):
            ctx.requeue(RECHECK)

    manager.controller(
        secrets,
        watches={
            **dict.fromkeys(caches, _secret_key),
            **dict.fromkeys(
                (catalog.instances, catalog.bindings), lambda _: secrets.keys("deleted")
            ),
        },
        finalizer=(BROKER_AUTH, finalize),
        name="broker-auth-secrets",
    )(reconcile)


async def _users(kube: Kube, secret: Object) -> list[Object]:
    """Ask the API server, not a cache, which brokers refer to `secret`."""
    return [
        broker
        for family in FAMILIES
        for broker in await kube.list(name_of(family.brokers), family.home(secret))
        if key_of(secret) in _secret_key(broker)
    ]
