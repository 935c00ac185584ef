"""What instances and bindings have in common: take one step at the broker, and store its result."""

import random
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from tenure.catalog.osb import outcomes
from tenure.catalog.osb.client import Endpoint, Reply
from tenure.catalog.osb.outcomes import Effect, Outcome
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.shared.catalog import Catalog, scope_in
from tenure.catalog.shared.limits import LONGEST_WAIT
from tenure.catalog.shared.problems import Blocked, redact
from tenure.catalog.shared.progress import MITIGATING, Step, needs_deletion, next_step
from tenure.kube.objects import key_of, now
from tenure.kube.resources import Object
from tenure.log import log
from tenure.runtime.context import Context

TIMED_OUT = "ErrorReconciliationRetryTimeout"


class BrokeredController(ABC):
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog

    @abstractmethod
    def placement_for(self, obj: Object) -> Object:
        """Where it is or would be at its broker, by the caches. Raises `Blocked` if unknown."""

    @abstractmethod
    async def advance(self, subject: BrokeredObject) -> float:
        """Make the call that the spec asks for. Return how long to wait before the next step."""

    @abstractmethod
    async def completing(
        self, subject: BrokeredObject, outcome: Outcome, endpoint: Endpoint
    ) -> Outcome:
        """Take in a success before it is stored, or turn it into a failure."""

    @abstractmethod
    async def prepare_removal(self, subject: BrokeredObject) -> None: ...

    async def reconcile(self, obj: Object, ctx: Context) -> None:
        namespace = obj["metadata"]["namespace"]
        if not self.catalog.namespaces.get(namespace) and not await ctx.kube.get(
            "namespaces", namespace
        ):
            # Deletion is the one write left. It also stops a new namespace from reviving it.
            log.warning("the namespace of %s %s is gone; deleting it", obj["kind"], key_of(obj))
            await ctx.kube.delete(obj)
            return
        status, generation = obj.get("status") or {}, obj["metadata"]["generation"]
        unplaced = needs_deletion(status) and "placement" not in status
        if unplaced or next_step(status, generation, deleting=False) is not Step.REST:
            await self._step(obj, ctx)

    async def finalize(self, obj: Object, ctx: Context) -> None:
        """Returns without a requeue only once a fresh read shows that nothing is owed."""
        await self._step(obj, ctx)

    @asynccontextmanager
    async def turn(self, cached: Object, ctx: Context) -> AsyncIterator[BrokeredObject | None]:
        """Give the object as it is now, when it may call its broker. None if gone, or requeued."""
        limits, lane = self.catalog.limits, self._lane(cached)
        if (wait := self.catalog.backoff.remaining(cached)) or limits.is_full(lane):
            ctx.requeue(wait or random.uniform(0.2, 2))
            yield None
            return
        async with limits.enter(lane):
            obj = await ctx.kube.fresh(cached)
            if obj and self._lane(obj) != lane:
                # Its broker became known while it waited.
                ctx.requeue()
                obj = None
            yield BrokeredObject(self.catalog, ctx, obj) if obj else None

    async def _step(self, cached: Object, ctx: Context) -> None:
        async with self.turn(cached, ctx) as subject:
            if not subject:
                return
            try:
                wait = await self._act(subject)
            except Blocked as blocked:
                wait = await self._block(subject, blocked)
        if self._next(subject) is not Step.REST:
            ctx.requeue(wait)
        elif subject.uid in self.catalog.unwritten:
            # Its finalizer cannot be removed until the namespace is there again.
            await subject.save()
            if subject.uid in self.catalog.unwritten:
                ctx.requeue(10 * LONGEST_WAIT)
        else:
            self.catalog.backoff.forget(subject.obj)
            if subject.deleting:
                self.catalog.remembered.pop(subject.uid, None)

    def _next(self, subject: BrokeredObject) -> Step:
        return next_step(subject.status, subject.generation, deleting=subject.deleting)

    def _lane(self, obj: Object) -> str:
        """A tenant's brokers share one lane, so that adding more of them gains nothing."""
        try:
            placement = self.placement_for(obj)
        except Blocked:
            return ""
        return scope_in(placement).home(obj) or f"/{placement['brokerName']}"

    async def _act(self, subject: BrokeredObject) -> float:
        step = self._next(subject)
        if needs_deletion(subject.status) and not subject.placement:
            # Written by the original catalog, which kept no such record.
            subject.status["placement"] = self.placement_for(subject.obj)
            await subject.save()
        match step:
            case Step.POLL:
                return await self._poll(subject)
            case Step.REMOVE:
                return await self._remove(subject)
            case Step.ADVANCE:
                return await self.advance(subject)
        return 0

    async def _block(self, subject: BrokeredObject, blocked: Blocked) -> float:
        reason, removal = blocked.reason, subject.progress.removal
        if subject.deleting and not reason.startswith("Deprovision"):
            reason = removal.failed
        subject.progress.block(reason, redact(str(blocked), subject.secrets))
        await subject.save()
        subject.ctx.event(subject.obj, reason, redact(str(blocked), subject.secrets), warning=True)
        # Not held back: a change in what it waits for is acted on at once.
        return self.catalog.backoff.next_wait(subject.obj, "blocked")

    async def _remove(self, subject: BrokeredObject) -> float:
        await self.prepare_removal(subject)
        endpoint = await subject.endpoint(subject.placement)
        if subject.deleting:
            subject.progress.begin(subject.progress.removal, subject.generation, now())
        await subject.save(intent=True)
        outcome = outcomes.of_removal(await subject.call(endpoint, "DELETE"))
        return await self.conclude(subject, outcome, endpoint)

    async def _poll(self, subject: BrokeredObject) -> float:
        progress, endpoint = subject.progress, await subject.endpoint(subject.placement)
        creating, removing = (
            progress.operation is op for op in (progress.creation, progress.removal)
        )
        query = {"operation": token} if (token := subject.status.get("lastOperation")) else {}
        reply = await subject.call(endpoint, "GET", "last_operation", **query)
        outcome = outcomes.of_poll(reply, creating=creating, removing=removing)
        longest = self.catalog.options.operation_timeout
        limit = min(subject.placement.get("maximumPollingDuration") or longest, longest)
        unfinished = outcome.effect in (Effect.RUNNING, Effect.UNHEARD)
        # A broker that has lost track of an operation must not hold up a deletion for days.
        disowned = subject.deleting and not removing and reply.status in (400, 404, 410)
        if unfinished and (subject.age_of_operation > limit or disowned):
            effect = Effect.BROKEN if creating else Effect.UNCERTAIN
            message = (
                outcome.message if disowned else f"the broker did not finish within {limit:g}s"
            )
            outcome = Outcome(effect, reply, message, not removing, "" if removing else TIMED_OUT)
        return await self.conclude(subject, outcome, endpoint)

    async def send(
        self, subject: BrokeredObject, method: str, body: Object
    ) -> tuple[Reply, Endpoint]:
        """Make the call whose intent has just been stored."""
        try:
            endpoint = await subject.endpoint(subject.placement, creating=method == "PUT")
            await self.confirm(subject)
        except Blocked as blocked:
            return Reply(failure=str(blocked), sent=False), Endpoint("")
        return await subject.call(endpoint, method, body=body), endpoint

    async def confirm(self, subject: BrokeredObject) -> None:  # noqa: B027
        """A last check, after the intent is stored and before the call."""

    async def conclude(
        self,
        subject: BrokeredObject,
        outcome: Outcome,
        endpoint: Endpoint,
        *,
        repeated: bool = True,
    ) -> float:
        """Store what a call came to. Return how long to wait before the next."""
        progress, backoff = subject.progress, self.catalog.backoff
        operation, mitigating = progress.operation, subject.status[MITIGATING]
        polled = subject.status["asyncOpInProgress"]
        # Set first, so that a failure to store the result cannot turn into a flood of calls.
        wait = backoff.hold(
            subject.obj,
            "poll" if polled or outcome.effect is Effect.ACCEPTED else "retry",
            outcome.reply.retry_after,
        )
        if operation is not progress.removal:
            if outcome.effect is Effect.DONE:
                outcome = await self.completing(subject, outcome, endpoint)
            failing = outcome.effect in (Effect.REFUSED, Effect.UNCERTAIN, Effect.BROKEN)
            if failing and subject.age_of_operation > self.catalog.options.operation_timeout:
                outcome = replace(outcome, final=True, reason=TIMED_OUT)
            if not subject.spec.get("instanceRef") and isinstance(
                url := outcome.body.get("dashboard_url"), str
            ):
                subject.status["dashboardURL"] = url
        outcome = await subject.redacted(outcome)
        progress.record(outcome, now(), repeated=repeated)
        await subject.save()
        if outcome.body.get("error") == "MaintenanceInfoConflict":
            await self._relist(subject)
        if outcome.effect not in (Effect.ACCEPTED, Effect.RUNNING):
            kind = "OrphanMitigation" if mitigating else "Ready"
            said = next(each for each in subject.status["conditions"] if each["type"] == kind)
            log.info(
                "%s %s: %s: %s",
                subject.obj["kind"],
                key_of(subject.obj),
                said["reason"],
                said["message"],
            )
            subject.ctx.event(
                subject.obj,
                said["reason"],
                said["message"],
                warning=outcome.effect is not Effect.DONE,
            )
        return wait

    async def _relist(self, subject: BrokeredObject) -> None:
        broker = await subject.broker(subject.placement)
        requests = broker["spec"].get("relistRequests", 0) + 1
        await subject.ctx.kube.patch(broker, {"spec": {"relistRequests": requests}})
