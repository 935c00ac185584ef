"""A broker's entries, which are its classes and plans: writing, marking and deleting them."""

import asyncio
from collections.abc import Iterator
from functools import partial
from weakref import WeakValueDictionary

from tenure import ApiError, Kube, Manager, Object
from tenure.catalog.api.kinds import (
    INSTANCES,
    KindFamily,
    broker_of,
    hashed_labels,
    name_of,
    use_key,
)
from tenure.catalog.api.names import object_name
from tenure.catalog.brokers.offerings import Offering, read_catalog
from tenure.catalog.brokers.restrictions import SYNC_FAILED
from tenure.catalog.brokers.usage import listed
from tenure.catalog.rules import moves
from tenure.catalog.rules.problems import Blocked
from tenure.catalog.shared.catalog import Catalog, uses
from tenure.catalog.shared.references import is_removed
from tenure.objects import Resource, join_key, owners_of

# Writing the same entry again would meet these statuses again, so they are not retried.
REFUSALS = (400, 413, 422)
KEPT = ("defaultProvisionParameters", "previousBrokerName")


class Entries:
    """Keeps the stored classes and plans of one family in step with their brokers' catalogs."""

    def __init__(self, manager: Manager, catalog: Catalog, family: KindFamily) -> None:
        self._catalog, self._family = catalog, family
        # Plans come first, so that a class never exists without its plans.
        self._caches = {
            resource: manager.cache(
                name_of(resource), indexes={"removed": partial(self._if_removed, resource)}
            )
            for resource in (family.plans, family.classes)
        }
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        # Keeps a deleted broker from deleting an entry that its successor has just taken over.
        self._moving = asyncio.Lock()

    async def sync(
        self, kube: Kube, broker: Object, catalog: Object
    ) -> tuple[list[str], list[str]]:
        """Make the entries match `catalog`.

        Return what is wrong with those left out, and the other brokers that hold any of them.
        """
        home = self._family.home(broker)
        listing = read_catalog(broker, catalog, partial(self._name_for, home))
        stored = {(e["kind"], e["metadata"]["name"]): e for e in await self._list(kube, broker)}
        writer = _Writer(kube, self._family, broker, stored, self._moving)
        for offering in listing.offerings:
            # Without the lock, two brokers with one catalog could each get part of a service.
            key = use_key(self._family.classes, home, offering.service["metadata"]["name"])
            async with self._locks.setdefault(key, asyncio.Lock()):
                await writer.offer(offering)
        for entry in stored.values():
            if self._is_owned(entry) and not is_removed(entry) and not listing.has(entry):
                await _mark(kube, entry, removed=True)
        problems = writer.problems + listing.problems
        if writer.retry:
            raise Blocked(SYNC_FAILED, "; ".join(problems))
        return problems, sorted(writer.holders)

    async def prune(self, kube: Kube, broker: Object) -> None:
        """Delete the entries that have left the catalog, unless an instance uses them."""
        catalog, home = self._catalog, self._family.home(broker)
        owner = use_key(self._family.brokers, home, broker["metadata"]["name"])
        unused = {
            key: entry
            for resource, cache in self._caches.items()
            for entry in cache.list("removed", owner)
            if (key := use_key(resource, home, entry["metadata"]["name"]))
            and not catalog.instances.keys("uses", key)
        }
        if not unused:
            return
        # Ask the server: the caches may lack a new instance, or the last leader's restored entry.
        instances = await kube.list(name_of(INSTANCES), home)
        used = {key for instance in instances for key in uses(instance)}
        for key, entry in unused.items():
            if key not in used and (latest := await kube.fresh(entry)) and is_removed(latest):
                await kube.delete(latest)

    async def delete_all(self, kube: Kube, broker: Object) -> None:
        async with self._moving:
            for entry in filter(self._is_owned, reversed(await self._list(kube, broker))):
                await kube.delete(entry)

    def brokers_waiting_on(self, instance: Object) -> Iterator[str]:
        """Yield the brokers with an entry that has left the catalog, but that `instance` uses."""
        for key in uses(instance):
            for cache in self._caches.values():
                for entry in cache.list("removed", key):
                    yield from self.broker_to_prune(entry)

    def broker_to_prune(self, entry: Object) -> Iterator[str]:
        if is_removed(entry):
            yield join_key(self._family.home(entry), broker_of(entry))

    async def _list(self, kube: Kube, broker: Object) -> list[Object]:
        name, home = broker["metadata"]["name"], self._family.home(broker)
        ((label, value),) = hashed_labels(
            {f"spec.{self._family.field('BrokerName')}": name}
        ).items()
        return [
            entry
            for resource in self._caches
            for entry in await listed(kube, resource, home, f"{label}={value}")
            if broker_of(entry) == name
        ]

    def _name_for(self, home: str | None, resource: Resource, external_id: str) -> str:
        """Return an entry's name. Early versions of the original catalog used the bare id."""
        entry = self._caches[resource].get(external_id, home)
        kept = entry and entry["spec"].get("externalID") == external_id
        return external_id if kept else object_name(external_id)

    def _is_owned(self, entry: Object) -> bool:
        """Whether a broker owns `entry`. An entry without such an owner was made by hand."""
        return any(owner["kind"] == self._family.brokers.kind for owner in owners_of(entry))

    def _if_removed(self, resource: Resource, entry: Object) -> Iterator[str]:
        if is_removed(entry) and self._is_owned(entry):
            home = self._family.home(entry)
            yield use_key(resource, home, entry["metadata"]["name"])
            yield use_key(self._family.brokers, home, broker_of(entry))


class _Writer:
    """Writes the entries of one fetched catalog. A refused entry does not stop the others."""

    def __init__(
        self,
        kube: Kube,
        family: KindFamily,
        broker: Object,
        stored: dict[tuple[str, str], Object],
        moving: asyncio.Lock,
    ) -> None:
        self._kube, self._family, self._broker, self._stored = kube, family, broker, stored
        self._moving = moving
        self.holders: set[str] = set()
        self.problems: list[str] = []
        # Whether a problem may pass without a change in the catalog.
        self.retry = False

    async def offer(self, offering: Offering) -> None:
        """Write a service's plans, then its class.

        An instance may omit its plan if the class has only one, so the class must not appear early.
        """
        current = await self._current(self._family.classes, offering.service)
        if await self._is_taken(offering.service, current):
            return
        written = False
        for plan in offering.plans:
            old = await self._current(self._family.plans, plan)
            if not await self._is_taken(plan, old):
                written |= await self._write(plan, old)
        if written:
            await self._write(offering.service, current)

    async def _current(self, resource: Resource, wanted: Object) -> Object | None:
        name = wanted["metadata"]["name"]
        return self._stored.get((resource.kind, name)) or await self._kube.get(
            name_of(resource), name, self._family.home(self._broker)
        )

    async def _is_taken(self, wanted: Object, current: Object | None) -> bool:
        """Whether another broker keeps the entry. A deleted one hands over to its new name."""
        if not current or (name := broker_of(current)) == broker_of(wanted):
            return False
        family, problem = self._family, f"its id is held by the broker {name}"
        holder = await self._kube.get(name_of(family.brokers), name, family.home(self._broker))
        if not holder:
            return False
        if "deletionTimestamp" in holder["metadata"]:
            if moves.was_at(self._broker, url := moves.url_of(holder)):
                return False
            problem += f"; if this is the same broker, add {url} to previousURLs"
            self.retry = True
        self._report(wanted, problem)
        self.holders.add(name)
        return True

    async def _write(self, wanted: Object, current: Object | None) -> bool:
        try:
            if not current:
                await self._kube.create(wanted, owner=self._broker)
                return True
            refreshed = self._refreshed(wanted, current)
            if broker_of(current) != broker_of(wanted):
                refreshed["spec"]["previousBrokerName"] = broker_of(current)
                async with self._moving:
                    await self._kube.replace(refreshed)
            elif refreshed != current:
                await self._kube.replace(refreshed)
            if is_removed(current):
                await _mark(self._kube, current, removed=False)
        except ApiError as error:
            self._report(wanted, str(error))
            self.retry |= error.status not in REFUSALS
            return False
        return True

    def _refreshed(self, wanted: Object, current: Object) -> Object:
        """Return `current` updated to `wanted`, keeping the defaults and metadata of admins."""
        broker, metadata = self._broker, current["metadata"]
        owner = {key: broker[key] for key in ("apiVersion", "kind")} | {"controller": True}
        owner |= {key: broker["metadata"][key] for key in ("name", "uid")}
        # Keeping the stored reference keeps its blockOwnerDeletion, and saves a write.
        owner = next((o for o in owners_of(current) if o["uid"] == owner["uid"]), owner)
        others = [o for o in owners_of(current) if o["kind"] != broker["kind"]]
        labels = (metadata.get("labels") or {}) | wanted["metadata"]["labels"]
        kept = {k: v for k, v in current["spec"].items() if k in KEPT}
        return current | {
            "metadata": metadata | {"labels": labels, "ownerReferences": [*others, owner]},
            "spec": wanted["spec"] | kept,
        }

    def _report(self, wanted: Object, problem: str) -> None:
        what = "plan" if wanted["kind"] == self._family.plans.kind else "service"
        self.problems.append(f"{what} {wanted['spec']['externalName']}: {problem}")


async def _mark(kube: Kube, entry: Object, *, removed: bool) -> None:
    await kube.set_status(entry, {"removedFromBrokerCatalog": removed})
