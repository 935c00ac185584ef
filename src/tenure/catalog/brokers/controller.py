"""The brokers' controllers, which fetch catalogs and keep a deleted broker while it is in use."""

import copy
import random
import time
from datetime import datetime
from math import inf

from tenure import Context, Manager, TenureError, key_of, set_condition
from tenure.catalog.api.kinds import FAMILIES, FINALIZER, KindFamily, name_of
from tenure.catalog.brokers import auth_secrets
from tenure.catalog.brokers.entries import Entries
from tenure.catalog.brokers.offerings import restrictions_of
from tenure.catalog.brokers.restrictions import SYNC_FAILED
from tenure.catalog.brokers.usage import RECHECK, if_deleted, is_needed
from tenure.catalog.osb.client import LARGEST_CATALOG, Endpoint
from tenure.catalog.osb.outcomes import describe
from tenure.catalog.shared.catalog import Catalog
from tenure.catalog.shared.endpoints import endpoint_of
from tenure.catalog.shared.problems import Blocked, redact
from tenure.durations import seconds
from tenure.kube.errors import KubeError
from tenure.kube.objects import now
from tenure.kube.resources import Object
from tenure.log import log

FETCHED, FETCH_FAILED, IN_USE = "FetchedCatalog", "ErrorFetchingCatalog", "DeletionBlocked"
DAY = 24 * 3600.0
# A broker that hangs holds a worker. `BrokerLimits` caps how many one namespace's brokers hold.
WORKERS = 256


def install(manager: Manager, catalog: Catalog) -> None:
    for family in FAMILIES:
        _Brokers(manager, catalog, family)
    auth_secrets.install(manager, catalog)


def _interval(broker: Object) -> float:
    spec = broker["spec"]
    if spec.get("relistBehavior") == "Manual":
        return inf
    try:
        return seconds(spec.get("relistDuration") or 0, "relistDuration", 24 * 36500) or DAY
    except TenureError as error:
        raise Blocked(SYNC_FAILED, str(error)) from None


def _due_in(broker: Object) -> float:
    """Return the seconds until the next fetch. Only the status counts, so a new leader agrees."""
    status = broker.get("status") or {}
    listed = status.get("lastCatalogRetrievalTime")
    current = status.get("reconciledGeneration") == broker["metadata"]["generation"]
    if not (listed and current and status.get("lastConditionState") == "Ready"):
        return 0
    return max(datetime.fromisoformat(listed).timestamp() + _interval(broker) - time.time(), 0)


class _Brokers:
    """The controller of one kind of broker: ClusterServiceBroker or ServiceBroker."""

    def __init__(self, manager: Manager, catalog: Catalog, family: KindFamily) -> None:
        self._catalog, self._family = catalog, family
        self._entries = Entries(manager, catalog, family)
        brokers = manager.cache(name_of(family.brokers), indexes={"deleted": if_deleted})
        manager.controller(
            brokers,
            watches={
                catalog.instances: lambda instance: [
                    *brokers.keys("deleted"),
                    *self._entries.brokers_waiting_on(instance),
                ],
                catalog.bindings: lambda _: brokers.keys("deleted"),
                catalog.classes[family]: self._entries.broker_to_prune,
                catalog.plans[family]: self._entries.broker_to_prune,
            },
            finalizer=(FINALIZER, self._finalize),
            workers=WORKERS,
        )(self._reconcile)

    async def _reconcile(self, broker: Object, ctx: Context) -> None:
        wait = _due_in(broker) or self._catalog.memory.backoff.remaining(broker)
        wait = wait or await self._relist_within_limit(broker, ctx)
        await self._entries.prune(ctx.kube, broker)
        if wait < inf:
            ctx.requeue(min(wait, DAY))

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
            return _due_in(broker) or await self._relist(broker, ctx)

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
            problems = await self._entries.sync(ctx.kube, broker, reply.body)
            await self._succeed(broker, ctx, problems, endpoint)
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
        self, broker: Object, ctx: Context, problems: list[str], endpoint: Endpoint
    ) -> None:
        """Report the broker Ready even with bad entries, since another fetch would not help."""
        message = "the catalog is listed"
        if problems:
            message += f", except for {len(problems)} of its entries: {'; '.join(problems)}"
            message = redact(message, endpoint.secrets)
            ctx.event(broker, SYNC_FAILED, message, warning=True)
        await _report(broker, ctx, FETCHED, message)

    async def _finalize(self, broker: Object, ctx: Context) -> None:
        if await is_needed(self._catalog, ctx.kube, broker):
            message = "it is kept until its instances and bindings are gone; delete them"
            await _report(broker, ctx, IN_USE, message)
            ctx.requeue(RECHECK)
        else:
            await self._entries.delete_all(ctx.kube, broker)
            self._catalog.memory.backoff.forget(broker)


async def _report(broker: Object, ctx: Context, reason: str, message: str) -> None:
    """Store the Ready condition. Nothing is written, logged or recorded unless it has changed."""
    old, ready = broker.get("status") or {}, reason == FETCHED
    status, generation = copy.deepcopy(old), broker["metadata"]["generation"]
    set_condition(status, "Ready", ready, reason, message, generation=generation)
    status["lastConditionState"] = "Ready" if ready else reason
    if ready:
        status |= {"reconciledGeneration": generation, "lastCatalogRetrievalTime": now()}
        status.pop("operationStartTime", None)
    else:
        status.setdefault("operationStartTime", now())
    if status != old:
        await ctx.kube.set_status(broker, status)
    if status["conditions"] != old.get("conditions"):
        log.info("%s %s: %s: %s", broker["kind"], key_of(broker), reason, message)
        ctx.event(broker, reason, message, warning=not ready)
