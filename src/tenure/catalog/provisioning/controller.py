"""The controller of instances, or of bindings: which step is next, and when it may be taken."""

import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from math import inf

from tenure import Context, Object, key_of
from tenure.catalog.provisioning import deletion, records
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.provisioning.operations import Operations
from tenure.catalog.provisioning.upgrade import hide_secrets
from tenure.catalog.rules.inheritance import IN_USE
from tenure.catalog.rules.problems import DELETION_BLOCKED, Blocked, redact
from tenure.catalog.rules.progress import Step, is_unproven
from tenure.catalog.shared.limits import DAY, LONGEST_WAIT, limit_key
from tenure.log import log

# Most workers wait for their turn at a broker, so there must be enough for many slow brokers.
WORKERS = 512


class BrokeredController:
    """Reconciles instances or bindings, given the `Operations` of that kind.

    Each reconcile makes at most one step: it stores the intent, calls the broker, and stores the
    result.
    """

    def __init__(self, operations: Operations) -> None:
        self._operations, self._catalog = operations, operations.catalog

    async def reconcile(self, obj: Object, ctx: Context) -> None:
        namespace = obj["metadata"]["namespace"]
        if not self._catalog.namespaces.get(namespace) and not await ctx.kube.get(
            "namespaces", namespace
        ):
            if obj["spec"].get("deletionProtection"):
                log.warning("the namespace of the protected %s is gone; create it", key_of(obj))
                return
            # Without its namespace, an object accepts no write but deletion. Deleting the object
            # also keeps a new namespace of the same name from reviving it.
            log.warning("the namespace of %s %s is gone; deleting it", obj["kind"], key_of(obj))
            await ctx.kube.delete(obj)
            return
        cached, wait = await BrokeredObject.open(self._catalog, ctx, obj), 0.0
        if cached.step is Step.REST and not cached.is_unplaced:
            await hide_secrets(cached)
            wait = await self._operations.tend(cached)
            await cached.save(intent=True)
            await records.keep_record(cached)
        if wait <= 0:
            await self._step(cached.obj, ctx)
        elif wait < inf:
            ctx.requeue(min(wait, DAY))

    async def finalize(self, obj: Object, ctx: Context) -> None:
        """Requeue until a fresh read shows that nothing is left to delete at the broker."""
        await self._step(obj, ctx)

    @asynccontextmanager
    async def _turn(self, cached: Object, ctx: Context) -> AsyncIterator[BrokeredObject | None]:
        """Wait until the object may call its broker, and yield a fresh copy of the object.

        Yield None if the object is gone, or has been requeued to wait.
        """
        limits, key = self._catalog.limits, self._limit_key(cached)
        if (wait := self._catalog.memory.backoff.remaining(cached)) or limits.is_full(key):
            ctx.requeue(wait or random.uniform(0.2, 2))
            yield None
            return
        async with limits.enter(key):
            obj = await ctx.kube.fresh(cached)
            if obj and self._limit_key(obj) != key:
                # The object's broker became known during the wait, so another limit applies.
                ctx.requeue()
                obj = None
            yield await BrokeredObject.open(self._catalog, ctx, obj) if obj else None

    def _limit_key(self, obj: Object) -> str:
        try:
            return limit_key(obj, self._operations.placement_for(obj))
        except Blocked:
            return ""

    async def _step(self, cached: Object, ctx: Context) -> None:
        memory = self._catalog.memory
        async with self._turn(cached, ctx) as brokered:
            if not brokered:
                return
            unfinished = brokered.step is Step.REST and not brokered.deleting
            try:
                wait = await self._act(brokered)
            except Blocked as blocked:
                wait, unfinished = await self._block(brokered, blocked), True
            await records.keep_record(brokered)
        if unfinished or brokered.step is not Step.REST:
            ctx.requeue(wait)
        elif brokered.uid in memory.unwritten:
            # The object's finalizer cannot be removed until its namespace exists again.
            await brokered.save()
            if brokered.uid in memory.unwritten:
                ctx.requeue(10 * LONGEST_WAIT)
        else:
            memory.backoff.forget(brokered.obj)
            if brokered.deleting:
                memory.secrets.pop(brokered.uid, None)
                memory.checks.forget(brokered.uid)

    async def _act(self, brokered: BrokeredObject) -> float:
        operations = self._operations
        await hide_secrets(brokered)
        if brokered.deleting and brokered.is_owed:
            deletion.check_protection(brokered)
            if brokered.is_retained:
                await operations.prepare_release(brokered)
                return await deletion.release(brokered, "its deletionPolicy is Retain")
            await deletion.check_asked(brokered)
            if not brokered.inherited and deletion.is_cancelled_import(brokered):
                return await deletion.release(brokered, "it was never taken over")
            if wait := deletion.wait_for_signature(brokered):
                return wait
        # What is all inherited needs no broker in order to go, and a drill may have none left.
        if brokered.is_unplaced and not deletion.is_discarded_copy(brokered):
            await self._take_up(brokered)
        if brokered.deleting and brokered.is_owed and brokered.inherited:
            deletion.check_discarded(brokered)
            if not brokered.is_inherited:
                await deletion.leave_retired(brokered)
            elif brokered.placement and (wait := await operations.prepare_removal(brokered)):
                return wait
            else:
                return await deletion.release(brokered, IN_USE)
        match brokered.step:
            case Step.POLL:
                return await operations.poll(brokered)
            case Step.REMOVE:
                return await operations.remove(brokered)
            case Step.ADVANCE:
                return await operations.advance(brokered)
        return 0 if brokered.deleting else await operations.maintain(brokered)

    async def _take_up(self, brokered: BrokeredObject) -> None:
        """Place a restored or imported object, or one whose status the original catalog wrote."""
        placement = None
        try:
            placement = self._operations.placement_for(brokered.obj)
            placement = self._catalog.followed(brokered.obj, placement)
            with brokered.claim(placement):
                self._operations.take_over(brokered, placement)
                await brokered.save(intent=True)
        except Blocked:
            holder = brokered.deleting and await deletion.holder_of(brokered, placement)
            if not holder:
                raise
            await deletion.release(brokered, f"it belongs to {holder}")

    async def _block(self, brokered: BrokeredObject, blocked: Blocked) -> float:
        reason, message = blocked.reason, redact(str(blocked), brokered.secrets)
        if brokered.deleting and not reason.startswith(("Deprovision", DELETION_BLOCKED)):
            reason = brokered.progress.removal.failed
            if brokered.is_unplaced or is_unproven(brokered.status):
                message += f". To let it go without a DELETE, {deletion.RETAIN}"
        brokered.progress.block(reason, message)
        await brokered.save()
        brokered.ctx.event(brokered.obj, reason, message, warning=True)
        # The broker was not called, so no hold is set, and a relevant change is acted on at once.
        return self._catalog.memory.backoff.next_wait(brokered.obj, "blocked")
