"""What instances and bindings have in common: take one step at the broker, and store its result."""

import random
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from tenure import Context, key_of
from tenure.catalog.osb import outcomes
from tenure.catalog.osb.client import Endpoint, Reply
from tenure.catalog.osb.outcomes import Effect, Outcome
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.shared.catalog import Catalog, family_in
from tenure.catalog.shared.limits import LONGEST_WAIT
from tenure.catalog.shared.problems import Blocked, redact
from tenure.catalog.shared.progress import MITIGATING, Step, needs_deletion, next_step
from tenure.kube.objects import get_condition, now
from tenure.kube.resources import Object
from tenure.log import log

TIMED_OUT = "ErrorReconciliationRetryTimeout"
# Most workers wait for their turn at a broker, so there must be enough for many slow brokers.
WORKERS = 512


class BrokeredController(ABC):
    """The base of the instances' and the bindings' controllers.

    Each reconcile makes at most one step: it stores the intent, calls the broker, and stores the
    result. This class polls and deletes, and a subclass creates and updates.
    """

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog

    @abstractmethod
    def placement_for(self, obj: Object) -> Object:
        """Return the broker and ids that `obj` has or would get. Raise `Blocked` if unknown."""

    @abstractmethod
    async def advance(self, brokered: BrokeredObject) -> float:
        """Make the call that the spec asks for. Return how long to wait before the next step."""

    @abstractmethod
    async def completing(
        self, brokered: BrokeredObject, outcome: Outcome, endpoint: Endpoint
    ) -> Outcome:
        """Act on the broker's success before it is stored, or turn the success into a failure."""

    @abstractmethod
    async def prepare_removal(self, brokered: BrokeredObject) -> None: ...

    async def reconcile(self, obj: Object, ctx: Context) -> None:
        namespace = obj["metadata"]["namespace"]
        if not self.catalog.namespaces.get(namespace) and not await ctx.kube.get(
            "namespaces", namespace
        ):
            # Without its namespace, an object accepts no write but deletion. Deleting the object
            # also keeps a new namespace of the same name from reviving it.
            log.warning("the namespace of %s %s is gone; deleting it", obj["kind"], key_of(obj))
            await ctx.kube.delete(obj)
            return
        status, generation = obj.get("status") or {}, obj["metadata"]["generation"]
        unplaced = needs_deletion(status) and "placement" not in status
        if unplaced or next_step(status, generation, deleting=False) is not Step.REST:
            await self._step(obj, ctx)

    async def finalize(self, obj: Object, ctx: Context) -> None:
        """Requeue until a fresh read shows that nothing is left to delete at the broker."""
        await self._step(obj, ctx)

    @asynccontextmanager
    async def turn(self, cached: Object, ctx: Context) -> AsyncIterator[BrokeredObject | None]:
        """Wait until the object may call its broker, and yield a fresh copy of the object.

        Yield None if the object is gone, or has been requeued to wait.
        """
        limits, key = self.catalog.limits, self._limit_key(cached)
        if (wait := self.catalog.memory.backoff.remaining(cached)) or limits.is_full(key):
            ctx.requeue(wait or random.uniform(0.2, 2))
            yield None
            return
        async with limits.enter(key):
            obj = await ctx.kube.fresh(cached)
            if obj and self._limit_key(obj) != key:
                # The object's broker became known during the wait, so another limit applies.
                ctx.requeue()
                obj = None
            yield BrokeredObject(self.catalog, ctx, obj) if obj else None

    async def _step(self, cached: Object, ctx: Context) -> None:
        async with self.turn(cached, ctx) as brokered:
            if not brokered:
                return
            try:
                wait = await self._act(brokered)
            except Blocked as blocked:
                wait = await self._block(brokered, blocked)
        if self._next(brokered) is not Step.REST:
            ctx.requeue(wait)
        elif brokered.uid in self.catalog.memory.unwritten:
            # The object's finalizer cannot be removed until its namespace exists again.
            await brokered.save()
            if brokered.uid in self.catalog.memory.unwritten:
                ctx.requeue(10 * LONGEST_WAIT)
        else:
            self.catalog.memory.backoff.forget(brokered.obj)
            if brokered.deleting:
                self.catalog.memory.secrets.pop(brokered.uid, None)

    def _next(self, brokered: BrokeredObject) -> Step:
        return next_step(brokered.status, brokered.generation, deleting=brokered.deleting)

    def _limit_key(self, obj: Object) -> str:
        """Return the key in `BrokerLimits`. A namespace has one, however many brokers it adds."""
        try:
            placement = self.placement_for(obj)
        except Blocked:
            return ""
        return family_in(placement).home(obj) or f"/{placement['brokerName']}"

    async def _act(self, brokered: BrokeredObject) -> float:
        step = self._next(brokered)
        if needs_deletion(brokered.status) and not brokered.placement:
            # The original catalog wrote this status, and recorded no placement.
            brokered.status["placement"] = self.placement_for(brokered.obj)
            await brokered.save()
        match step:
            case Step.POLL:
                return await self._poll(brokered)
            case Step.REMOVE:
                return await self._remove(brokered)
            case Step.ADVANCE:
                return await self.advance(brokered)
        return 0

    async def _block(self, brokered: BrokeredObject, blocked: Blocked) -> float:
        reason, removal = blocked.reason, brokered.progress.removal
        if brokered.deleting and not reason.startswith("Deprovision"):
            reason = removal.failed
        brokered.progress.block(reason, redact(str(blocked), brokered.secrets))
        await brokered.save()
        brokered.ctx.event(
            brokered.obj, reason, redact(str(blocked), brokered.secrets), warning=True
        )
        # The broker was not called, so no hold is set, and a relevant change is acted on at once.
        return self.catalog.memory.backoff.next_wait(brokered.obj, "blocked")

    async def _remove(self, brokered: BrokeredObject) -> float:
        await self.prepare_removal(brokered)
        endpoint = await brokered.endpoint(brokered.placement)
        if brokered.deleting:
            brokered.progress.begin(brokered.progress.removal, brokered.generation, now())
        await brokered.save(intent=True)
        outcome = outcomes.of_removal(await brokered.call(endpoint, "DELETE"))
        return await self.conclude(brokered, outcome, endpoint)

    async def _poll(self, brokered: BrokeredObject) -> float:
        progress, endpoint = brokered.progress, await brokered.endpoint(brokered.placement)
        creating, removing = (
            progress.operation is op for op in (progress.creation, progress.removal)
        )
        query = {"operation": token} if (token := brokered.status.get("lastOperation")) else {}
        reply = await brokered.call(endpoint, "GET", "last_operation", **query)
        outcome = outcomes.of_poll(reply, creating=creating, removing=removing)
        longest = self.catalog.options.operation_timeout
        limit = min(brokered.placement.get("maximumPollingDuration") or longest, longest)
        unfinished = outcome.effect in (Effect.RUNNING, Effect.UNHEARD)
        # A broker that has lost track of an operation must not hold up a deletion for days.
        disowned = brokered.deleting and not removing and reply.status in (400, 404, 410)
        if unfinished and (brokered.age_of_operation > limit or disowned):
            effect = Effect.BROKEN if creating else Effect.UNCERTAIN
            message = (
                outcome.message if disowned else f"the broker did not finish within {limit:g}s"
            )
            outcome = Outcome(effect, reply, message, not removing, "" if removing else TIMED_OUT)
        return await self.conclude(brokered, outcome, endpoint)

    async def send(
        self, brokered: BrokeredObject, method: str, body: Object
    ) -> tuple[Reply, Endpoint]:
        """Make the call whose intent has just been stored."""
        try:
            endpoint = await brokered.endpoint(brokered.placement, creating=method == "PUT")
            await self.confirm(brokered)
        except Blocked as blocked:
            return Reply(failure=str(blocked), sent=False), Endpoint("")
        return await brokered.call(endpoint, method, body=body), endpoint

    async def confirm(self, brokered: BrokeredObject) -> None:  # noqa: B027
        """Raise `Blocked` to stop a call whose intent has just been stored."""

    async def conclude(
        self,
        brokered: BrokeredObject,
        outcome: Outcome,
        endpoint: Endpoint,
        *,
        repeated: bool = True,
    ) -> float:
        """Store the outcome of a call. Return how long to wait before the next call."""
        progress, backoff = brokered.progress, self.catalog.memory.backoff
        operation, mitigating = progress.operation, brokered.status[MITIGATING]
        polled = brokered.status["asyncOpInProgress"]
        # Back off first, so that a failure to store the result cannot cause a flood of calls.
        wait = backoff.hold(
            brokered.obj,
            "poll" if polled or outcome.effect is Effect.ACCEPTED else "retry",
            outcome.reply.retry_after,
        )
        if operation is not progress.removal:
            if outcome.effect is Effect.DONE:
                outcome = await self.completing(brokered, outcome, endpoint)
            failing = outcome.effect in (Effect.REFUSED, Effect.UNCERTAIN, Effect.BROKEN)
            if failing and brokered.age_of_operation > self.catalog.options.operation_timeout:
                outcome = replace(outcome, final=True, reason=TIMED_OUT)
            if not brokered.spec.get("instanceRef") and isinstance(
                url := outcome.body.get("dashboard_url"), str
            ):
                brokered.status["dashboardURL"] = url
        outcome = await brokered.redacted(outcome)
        progress.record(outcome, now(), repeated=repeated)
        await brokered.save()
        if outcome.body.get("error") == "MaintenanceInfoConflict":
            await self._relist(brokered)
        if outcome.effect not in (Effect.ACCEPTED, Effect.RUNNING):
            said = get_condition(brokered.status, "OrphanMitigation" if mitigating else "Ready")
            assert said
            obj, reason, message = brokered.obj, said["reason"], said["message"]
            log.info("%s %s: %s: %s", obj["kind"], key_of(obj), reason, message)
            brokered.ctx.event(obj, reason, message, warning=outcome.effect is not Effect.DONE)
        return wait

    async def _relist(self, brokered: BrokeredObject) -> None:
        broker = await brokered.broker(brokered.placement)
        requests = broker["spec"].get("relistRequests", 0) + 1
        await brokered.ctx.kube.patch(broker, {"spec": {"relistRequests": requests}})
