"""The requests that instances and bindings have in common: create, poll and delete."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace

from tenure import Object, get_condition, key_of
from tenure.catalog.osb import outcomes
from tenure.catalog.osb.client import Endpoint
from tenure.catalog.osb.outcomes import Effect, Outcome, Reply
from tenure.catalog.provisioning import deletion, records, redaction
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.rules import changes, moves, verdicts
from tenure.catalog.rules.origins import CLAIMED, Origin, record_of
from tenure.catalog.rules.problems import Blocked, redact_url
from tenure.catalog.rules.progress import IMPORT_CREATED, MITIGATING, is_unproven, needs_deletion
from tenure.catalog.shared.catalog import Catalog
from tenure.log import log
from tenure.objects import now


class Operations(ABC):
    """What can be done at a broker for one kind of object. A subclass supplies the particulars.

    A method that returns a number returns the seconds to wait before the next step.
    """

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog

    @abstractmethod
    def placement_for(self, obj: Object) -> Object:
        """Return the broker and ids that `obj` has or would get. Raise `Blocked` if unknown."""

    def take_over(self, brokered: BrokeredObject, placement: Object) -> None:
        brokered.progress.take_over(placement)
        if (record := record_of(brokered.obj)) and record.unusable:
            brokered.status["unusable"] = True

    @abstractmethod
    async def advance(self, brokered: BrokeredObject) -> float:
        """Make the call that the spec asks for."""

    async def confirm(self, brokered: BrokeredObject) -> None:  # noqa: B027
        """Raise `Blocked` to stop a call whose intent has just been stored."""

    @abstractmethod
    async def completing(
        self, brokered: BrokeredObject, outcome: Outcome, endpoint: Endpoint
    ) -> Outcome:
        """Act on the broker's success before it is stored, or turn the success into a failure."""

    @abstractmethod
    async def tend(self, brokered: BrokeredObject) -> float:
        """Bring the status of a cached object at rest up to date. Return 0 to ask for a step."""

    async def maintain(self, brokered: BrokeredObject) -> float:
        """Take the step that `tend` asked for, on an object that is still at rest."""
        return 1

    @abstractmethod
    async def prepare_removal(self, brokered: BrokeredObject) -> float:
        """Do what must come before the DELETE. Return 0 once that is done."""

    @abstractmethod
    async def prepare_release(self, brokered: BrokeredObject) -> None:
        """Do what must come before a retained object goes."""

    async def create(
        self,
        brokered: BrokeredObject,
        placement: Object,
        properties: Object,
        body: Object,
        *,
        retrievable: bool,
    ) -> float:
        """Provision or bind. For a restored or imported object, take over what the broker has."""
        status, claimed = brokered.status, brokered.origin in CLAIMED
        repeated, earlier = needs_deletion(status), status.get("inProgressProperties") or {}
        if repeated and (earlier.get("varied") or not changes.is_same_request(earlier, properties)):
            # An earlier request may have applied, and only an identical request may follow it.
            if brokered.origin is Origin.CREATED:
                brokered.progress.mitigate()
                await brokered.save(intent=True)
                return 0
            properties["varied"] = True
        endpoint = await brokered.endpoint(placement, creating=not brokered.deleting)
        if not repeated:
            placement = placement | {"brokerURL": endpoint.url}
        await brokered.begin(brokered.progress.creation, placement, properties)
        brokered.repeated = repeated
        if claimed and retrievable:
            reply, endpoint = await self.send(brokered, "GET")
            moved = verdicts.is_absent(reply) and moves.doubt(placement, endpoint.url)
            if not moved and (outcome := verdicts.of_lookup(reply, status)):
                return await self.conclude(brokered, outcome, endpoint)
            properties["absent"] = verdicts.is_absent(reply)
        reply, endpoint = await self._put(brokered, body)
        if brokered.origin is Origin.UNKNOWN and reply.status == 201:
            brokered.progress.set_origin(Origin.CREATED)
        elif brokered.origin is Origin.UNKNOWN and reply.status == 202 and repeated:
            # A broker that reports conflicts late may report one with our own earlier request.
            properties["varied"] = True
        outcome = outcomes.of_creation(reply)
        return await self.conclude(brokered, outcome, endpoint, repeated=repeated)

    async def _put(self, brokered: BrokeredObject, body: Object) -> tuple[Reply, Endpoint]:
        """An import's request creates something if the id is wrong, so that chance is recorded."""
        status = brokered.status
        first = brokered.origin is Origin.IMPORTED and IMPORT_CREATED not in status
        if first:
            status[IMPORT_CREATED] = "maybe"
            await brokered.save(intent=True)
        reply, endpoint = await self.send(brokered, "PUT", body)
        if brokered.origin is Origin.IMPORTED and reply.status == 201:
            status[IMPORT_CREATED] = "yes"
        elif first and outcomes.of_creation(reply).effect is Effect.REFUSED:
            del status[IMPORT_CREATED]
        return reply, endpoint

    async def send(
        self, brokered: BrokeredObject, method: str, body: Object | None = None
    ) -> tuple[Reply, Endpoint]:
        """Make the call whose intent has just been stored."""
        try:
            creating = method == "PUT" and not brokered.deleting
            endpoint = await brokered.endpoint(brokered.placement, creating=creating)
            if method == "PUT" and (doubt := moves.doubt(brokered.placement, endpoint.url)):
                # Another broker would make a second, empty one.
                return Reply(failure=doubt, sent=False), endpoint
            await self.confirm(brokered)
        except Blocked as blocked:
            return Reply(failure=str(blocked), sent=False), Endpoint("")
        return await brokered.call(endpoint, method, body=body, user=brokered.asker), endpoint

    async def remove(self, brokered: BrokeredObject) -> float:
        deletion.check_proven(brokered)
        if wait := await self.prepare_removal(brokered):
            return wait
        if heir := await deletion.heir_of(brokered, self.placement_for):
            return await deletion.release(brokered, f"{heir} takes it over")
        endpoint = await brokered.endpoint(brokered.placement)
        if brokered.deleting:
            brokered.progress.begin(brokered.progress.removal, brokered.generation, now())
        await brokered.save(intent=True)
        outcome = outcomes.of_removal(await brokered.call(endpoint, "DELETE", user=brokered.asker))
        return await self.conclude(brokered, outcome, endpoint)

    async def poll(self, brokered: BrokeredObject) -> float:
        progress, endpoint = brokered.progress, await brokered.endpoint(brokered.placement)
        creating, removing = (
            progress.operation is op for op in (progress.creation, progress.removal)
        )
        reply = await brokered.poll(endpoint, brokered.status.get("lastOperation"), brokered.asker)
        outcome = outcomes.of_poll(reply, creating=creating, removing=removing)
        unwanted = brokered.deleting and not removing
        if unwanted and outcome.effect in (Effect.RUNNING, Effect.UNHEARD):
            outcome = await self._interrupt(brokered, outcome, endpoint)
        if brokered.age_of_operation > (limit := brokered.polling_limit):
            outcome = verdicts.of_overdue(
                outcome, limit, creating=creating and not unwanted, removing=removing
            )
        return await self.conclude(brokered, outcome, endpoint)

    async def _interrupt(
        self, brokered: BrokeredObject, polled: Outcome, endpoint: Endpoint
    ) -> Outcome:
        """Try to delete in the middle of an operation. Return `polled` if the broker will not."""
        # A broker that has lost track of an operation must not hold up a deletion for days.
        disowned = polled.reply.status in (400, 404, 410)
        if is_unproven(brokered.status):
            waiting = replace(polled, message="the DELETE waits until this shows whose the id is")
            return replace(polled, effect=Effect.UNCERTAIN, final=True) if disowned else waiting
        if await self.prepare_removal(brokered):
            return polled
        if await deletion.heir_of(brokered, self.placement_for):
            return replace(polled, effect=Effect.UNCERTAIN, final=True)
        reply = await brokered.call(endpoint, "DELETE", user=brokered.spec.get("deletedBy"))
        outcome = outcomes.of_removal(reply)
        # A broker may answer 410 for something that it is still creating.
        premature = reply.status == 410 and polled.effect is Effect.RUNNING
        if premature or (outcome.effect is Effect.UNCERTAIN and not disowned):
            return polled
        brokered.progress.stop_polling()
        brokered.progress.begin(brokered.progress.removal, brokered.generation, now())
        return outcome

    async def conclude(
        self,
        brokered: BrokeredObject,
        outcome: Outcome,
        endpoint: Endpoint,
        *,
        repeated: bool = True,
    ) -> float:
        """Store the outcome of a call."""
        progress, backoff = brokered.progress, self.catalog.memory.backoff
        operation, mitigating = progress.operation, brokered.status[MITIGATING]
        polled = brokered.status["asyncOpInProgress"]
        # Back off first, so that a failure to store the result cannot cause a flood of calls.
        wait = backoff.hold(
            brokered.obj,
            "poll" if polled or outcome.effect is Effect.ACCEPTED else "retry",
            outcome.reply.retry_after,
        )
        if operation is progress.creation:
            outcome = verdicts.of_creation(outcome, brokered.status, repeated=repeated)
        if operation is progress.removal:
            outcome = verdicts.of_removal(outcome, brokered.placement, endpoint.url)
        else:
            if outcome.effect is Effect.DONE:
                outcome = await self.completing(brokered, outcome, endpoint)
            failing = outcome.effect in (Effect.REFUSED, Effect.UNCERTAIN, Effect.BROKEN)
            if failing and brokered.age_of_operation > self.catalog.options.operation_timeout:
                outcome = replace(outcome, final=True, reason=verdicts.TIMED_OUT)
            if not brokered.spec.get("instanceRef") and isinstance(
                url := outcome.body.get("dashboard_url"), str
            ):
                await _show_dashboard(brokered, url)
        outcome = await redaction.redacted(brokered, outcome)
        progress.record(outcome, now(), repeated=repeated)
        await records.record_holding(brokered)
        await brokered.save()
        if outcome.body.get("error") == "MaintenanceInfoConflict":
            await _relist(brokered)
        if outcome.effect not in (Effect.ACCEPTED, Effect.RUNNING):
            said = get_condition(brokered.status, "OrphanMitigation" if mitigating else "Ready")
            assert said
            obj, reason, message = brokered.obj, said["reason"], said["message"]
            log.info("%s %s: %s: %s", obj["kind"], key_of(obj), reason, message)
            brokered.ctx.event(obj, reason, message, warning=outcome.effect is not Effect.DONE)
        return wait


async def _show_dashboard(brokered: BrokeredObject, url: str) -> None:
    # Without the parameters, nothing could tell whether the URL holds one.
    with suppress(Blocked):
        await brokered.parameters()
        brokered.status["dashboardURL"] = redact_url(url, brokered.secrets)


async def _relist(brokered: BrokeredObject) -> None:
    broker = await brokered.broker(brokered.placement)
    requests = broker["spec"].get("relistRequests", 0) + 1
    await brokered.ctx.kube.patch(broker, {"spec": {"relistRequests": requests}})
