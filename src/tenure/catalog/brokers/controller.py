"""The brokers' controllers, which fetch catalogs and keep a deleted broker while it is in use."""

import copy
import random
import time
from datetime import datetime
from math import inf

from tenure import Cache, Context, KubeError, Manager, Object, TenureError, key_of, set_condition
from tenure.catalog.api.kinds import BROKER_AUTH, FAMILIES, FINALIZER, KindFamily, name_of
from tenure.catalog.brokers import auth_secrets
from tenure.catalog.brokers.entries import Entries
from tenure.catalog.brokers.offerings import restrictions_of
from tenure.catalog.brokers.restrictions import SYNC_FAILED
from tenure.catalog.brokers.usage import is_needed, recheck
from tenure.catalog.osb.client import LARGEST_CATALOG, Endpoint
from tenure.catalog.osb.outcomes import describe
from tenure.catalog.rules.problems import DELETION_BLOCKED, Blocked, redact
from tenure.catalog.shared.catalog import Catalog
from tenure.catalog.shared.endpoints import endpoint_of
from tenure.catalog.shared.limits import DAY
from tenure.durations import seconds
from tenure.log import log
from tenure.objects import finalizers_of, join_key, now

FETCHED, FETCH_FAILED = "FetchedCatalog", "ErrorFetchingCatalog"
# A broker that hangs holds a worker. `BrokerLimits` caps how many one namespace's brokers hold.
WORKERS = 256


def install(manager: Manager, catalog: Catalog) -> None:
    secrets = manager.cache("secrets", labels=BROKER_AUTH, metadata_only=True)
    for family in FAMILIES:
        _Brokers(manager, catalog, family, secrets)
    auth_secrets.install(manager, catalog, secrets)


def _holders(broker: Object) -> list[str]:
    """Return the keys of the other brokers that hold ids of this one's catalog."""
    names = (broker.get("status") or {}).get("heldBy") or []
    return [join_key(broker["metadata"].get("namespace"), name) for name in names]


def _interval(broker: Object) -> float:
    spec = broker["spec"]
    if spec.get("relistBehavior") == "Manual":
        return inf
    try:
        return seconds(spec.get("relistDuration") or 0, "relistDuration", 24 * 36500) or DAY
    except TenureError as error:
        raise Blocked(SYNC_FAILED, str(error)) from None


class _Brokers:
    """The two controllers of one kind of broker: ClusterServiceBroker or ServiceBroker.

    One lists catalogs. The other has the finalizer, and reads no cache of another of the catalog's
    kinds, so that it still works when their CRDs have been deleted.
    """

    def __init__(
        self, manager: Manager, catalog: Catalog, family: KindFamily, secrets: Cache[Object]
    ) -> None:
        self._catalog, self._family, self._secrets = catalog, family, secrets
        self._entries = Entries(manager, catalog, family)
        indexes = {"holder": _holders, "secret": auth_secrets.secret_keys}
        brokers = manager.cache(name_of(family.brokers), indexes=indexes)
        manager.controller(
            brokers,
            watches={
                catalog.instances: self._entries.brokers_waiting_on,
                catalog.brokers[family]: lambda holder: brokers.keys("holder", key_of(holder)),
                catalog.classes[family]: self._entries.broker_to_prune,
                catalog.plans[family]: self._entries.broker_to_prune,
            },
            workers=WORKERS,
        )(self._reconcile)
        manager.controller(
            brokers,
            watches={secrets: lambda secret: brokers.keys("secret", key_of(secret))},
            finalizer=(FINALIZER, self._finalize),
            name=f"{family.brokers.plural}-protection",
        )(self._guard)

    async def _reconcile(self, broker: Object, ctx: Context) -> None:
        if FINALIZER not in finalizers_of(broker):
            # Nothing may be ordered from a broker that could vanish.
            return
        wait = self._due_in(broker) or self._catalog.memory.backoff.remaining(broker)
        wait = wait or await self._relist_within_limit(broker, ctx)
        await self._entries.prune(ctx.kube, broker)
        if wait < inf:
            ctx.requeue(min(wait, DAY))

    def _due_in(self, broker: Object) -> float:
        """Return the seconds until the next fetch. Only what is stored counts, so leaders agree."""
        status = broker.get("status") or {}
        listed = status.get("lastCatalogRetrievalTime")
        current = status.get("reconciledGeneration") == broker["metadata"]["generation"]
        if not (listed and current and status.get("lastConditionState") == "Ready"):
            return 0
        for name in status.get("heldBy") or []:
            holder = self._catalog.brokers[self._family].get(name, self._family.home(broker))
            if not holder or "deletionTimestamp" in holder["metadata"]:
                return 0
        due = datetime.fromisoformat(listed).timestamp() + _interval(broker)
        return max(due - time.time(), 0)

    async def _relist_within_limit(self, cached: Object, ctx: Context) -> float:
        """Return how long to wait before looking again."""
        # Catalogs have their own limit, because instances can fill the broker's for a long time.
        key = f"catalog of {self._family.home(cached) or '/' + cached['metadata']['name']}"
        if self._catalog.limits.is_full(key):
            return random.uniform(0.2, 2)
        async with self._catalog.limits.enter(key):
            broker = await ctx.kube.fresh(cached)
            if not broker or "deletionTimestamp" in broker["metadata"]:
                return inf
            return self._due_in(broker) or await self._relist(broker, ctx)

    async def _relist(self, broker: Object, ctx: Context) -> float:
        backoff, endpoint, asked = self._catalog.memory.backoff, Endpoint(""), None
        try:
            # These raise if the spec is not valid, before the broker is called.
            _interval(broker)
            restrictions_of(broker)
            endpoint = await self._endpoint(broker, ctx)
            ctx.term.check()
            reply = await self._catalog.osb.call(
                endpoint, "GET", ["catalog"], limit=LARGEST_CATALOG
            )
            if reply.status != 200 or reply.body is None:
                asked = reply.retry_after
                raise Blocked(FETCH_FAILED, describe(reply))
            problems, holders = await self._entries.sync(ctx.kube, broker, reply.body)
            await self._succeed(broker, ctx, problems, holders, endpoint)
        except (Blocked, KubeError) as error:
            # Back off first, so that a failure to store the result cannot cause a flood of calls.
            wait = backoff.hold(broker, "retry", asked)
            reason = error.reason if isinstance(error, Blocked) else SYNC_FAILED
            await _report(broker, ctx, reason, redact(str(error), endpoint.secrets))
            return wait
        # Reset the backoff. Its first wait is also the shortest time between two fetches.
        backoff.forget(broker)
        return max(backoff.hold(broker, "poll", 0), _interval(broker) - 1)

    async def _endpoint(self, broker: Object, ctx: Context) -> Endpoint:
        try:
            return await endpoint_of(self._catalog, ctx.kube, broker, protect=True)
        except Blocked as blocked:
            raise Blocked(FETCH_FAILED, str(blocked)) from None

    async def _succeed(
        self,
        broker: Object,
        ctx: Context,
        problems: list[str],
        holders: list[str],
        endpoint: Endpoint,
    ) -> None:
        """Report the broker Ready even with bad entries, since another fetch would not help."""
        message = "the catalog is listed"
        if problems:
            message += f", except for {len(problems)} of its entries: {'; '.join(problems)}"
            message = redact(message, endpoint.secrets)
            ctx.event(broker, SYNC_FAILED, message, warning=True)
        await _report(broker, ctx, FETCHED, message, holders)

    async def _guard(self, broker: Object, ctx: Context) -> None:
        if not await auth_secrets.guard(self._catalog, ctx.kube, broker):
            # A Secret that is created anew has no label, and causes no event.
            ctx.requeue(self._catalog.memory.backoff.next_wait(broker, "secret"))

    async def _finalize(self, broker: Object, ctx: Context) -> None:
        if await is_needed(self._catalog, ctx.kube, broker):
            message = (
                "it is kept until its instances and bindings are gone; delete them, or bring it "
                f"back with tenure catalog undelete broker {broker['metadata']['name']}"
            )
            await _report(broker, ctx, DELETION_BLOCKED, message)
            await auth_secrets.guard(self._catalog, ctx.kube, broker)
            ctx.requeue(recheck(self._catalog, broker))
        else:
            await self._entries.delete_all(ctx.kube, broker)
            await auth_secrets.give_up(ctx.kube, self._secrets, broker)
            self._catalog.memory.backoff.forget(broker)


async def _report(
    broker: Object, ctx: Context, reason: str, message: str, holders: list[str] | None = None
) -> None:
    """Store the Ready condition. Nothing is written, logged or recorded unless it has changed."""
    old, ready = broker.get("status") or {}, reason == FETCHED
    status, generation = copy.deepcopy(old), broker["metadata"]["generation"]
    set_condition(status, "Ready", ready, reason, message, generation=generation)
    status["lastConditionState"] = "Ready" if ready else reason
    if ready:
        status |= {"reconciledGeneration": generation, "lastCatalogRetrievalTime": now()}
        for stale in ("operationStartTime", "heldBy"):
            status.pop(stale, None)
        status |= {"heldBy": holders} if holders else {}
    else:
        status.setdefault("operationStartTime", now())
    if status != old:
        await ctx.kube.set_status(broker, status)
    if status["conditions"] != old.get("conditions"):
        log.info("%s %s: %s: %s", broker["kind"], key_of(broker), reason, message)
        ctx.event(broker, reason, message, warning=not ready)
