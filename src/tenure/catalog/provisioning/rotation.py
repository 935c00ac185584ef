"""The calls that replace a binding's credentials. `shared.rotations` says when each is due."""

import random
import time
import uuid

from tenure import Object, key_of, set_condition
from tenure.catalog.osb import outcomes
from tenure.catalog.osb.client import Endpoint
from tenure.catalog.osb.outcomes import Effect, Outcome, Reply
from tenure.catalog.provisioning import records, redaction
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.provisioning.credentials import BindingSecret, NotStored, credentials_in
from tenure.catalog.rules import rotations, verdicts
from tenure.catalog.rules.problems import Blocked, redact
from tenure.catalog.rules.progress import UNBIND
from tenure.catalog.rules.rotations import FAILED, ROTATED
from tenure.log import log


class Rotation:
    """One step of a binding's rotation. No call carries a user's identity, since a timer may ask.

    The successor, or a retired binding, has the key `operation` while the broker is polled for it.
    """

    def __init__(self, brokered: BrokeredObject) -> None:
        self._brokered, self._status = brokered, brokered.status
        self._secret = BindingSecret(brokered)

    async def step(self) -> None:
        """Move the successor on, and unbind one retired binding, as far as each is due."""
        brokered, now = self._brokered, time.time()
        if rotations.rotation_due(brokered.obj, self._status) <= now:
            try:
                await self._advance()
            except (Blocked, NotStored) as problem:
                self._failed(redact(str(problem), brokered.secrets))
            await brokered.save()
        retired = rotations.revocable(self._status)
        due = [each for each in retired if rotations.unbind_due(each) <= now]
        # The choice is random, so that one which the broker refuses does not keep the others valid.
        if due and (failure := await self._unbind(random.choice(due))):
            brokered.ctx.event(brokered.obj, UNBIND.failed, failure, warning=True)

    async def unbind_others(self) -> float:
        """Unbind one of the ids besides the current one. Return 0 once none is left."""
        brokered, status = self._brokered, self._status
        if successor := status.get("successor"):
            endpoint = await brokered.endpoint(brokered.placement)
            if "operation" in successor and not self._is_overdue(successor):
                outcome = await self._poll(endpoint, successor, removing=False)
                if outcome.effect is Effect.RUNNING:
                    return self._hold(outcome.reply, "poll")
            rotations.give_up(brokered.obj, status, time.time(), final=False)
        if not (retired := rotations.revocable(status)):
            return 0
        if problem := await self._unbind(retired[0]):
            raise Blocked(UNBIND.failed, problem)
        await brokered.save()
        return brokered.catalog.memory.backoff.remaining(brokered.obj) or 0.001

    async def _advance(self) -> None:
        brokered, status = self._brokered, self._status
        stored, successor = await self._secret.find(strict=True), status.get("successor")
        if stored and successor and self._secret.holds(stored, successor["id"]):
            # The last leader died between writing the Secret and writing the status.
            return self._promote(stored)
        endpoint = await brokered.endpoint(brokered.placement)
        polled = bool(successor and "operation" in successor)
        if successor and polled:
            outcome = await self._poll(endpoint, successor, removing=False)
        else:
            outcome = await self._bind(endpoint)
        repeated, successor = bool(successor), status["successor"]
        self._hold(outcome.reply, "poll" if polled or outcome.reply.status == 202 else "retry")
        if outcome.effect is Effect.ACCEPTED:
            successor["operation"] = outcome.body.get("operation") or ""
        elif outcome.effect is Effect.DONE:
            outcome = await self._store(endpoint, outcome, polled=polled, repeated=repeated)
        if outcome.effect is Effect.DONE:
            return None
        overdue = self._is_overdue(successor)
        if overdue or outcome.effect not in (Effect.ACCEPTED, Effect.RUNNING):
            message = (await redaction.redacted(brokered, outcome)).message
            self._failed(message or "the broker did not finish in time")
        if overdue or outcome.final or outcome.effect is Effect.BROKEN:
            # A conflict on a repeated request is with our own earlier one.
            final = overdue or (outcome.final and not (repeated and outcome.reply.status == 409))
            rotations.give_up(brokered.obj, status, time.time(), final=final)
            if stored and self._secret.was_written(stored, successor["id"]):
                # Pods may have read these credentials, so they stay until the next rotation.
                del status["retired"][-1]["unbindAfter"]
        return None

    async def _bind(self, endpoint: Endpoint) -> Outcome:
        brokered, status = self._brokered, self._status
        given = await brokered.parameters()
        await self._secret.sources()
        if "successor" not in status:
            rotatable = bool(brokered.offered("plan").get("bindingRotatable"))
            new_id = str(uuid.uuid4())
            rotations.begin(brokered.obj, status, new_id, time.time(), rotatable=rotatable)
        await brokered.save(intent=True)
        await records.keep_record(brokered)
        successor, here = status["successor"], await brokered.here()
        if predecessor := successor.get("predecessor"):
            # The broker takes the parameters from the predecessor.
            body = here.bind_request(brokered.placement, {})
            body["predecessor_binding_id"] = predecessor
        else:
            body = here.bind_request(brokered.placement, given.values)
        reply = await brokered.call(endpoint, "PUT", body=body, binding=successor["id"])
        return outcomes.of_creation(reply)

    async def _store(
        self, endpoint: Endpoint, outcome: Outcome, *, polled: bool, repeated: bool
    ) -> Outcome:
        """Put the successor's credentials in the Secret, and make it the current binding."""
        brokered, reply = self._brokered, outcome.reply
        identifier = self._status["successor"]["id"]
        retrievable = brokered.offered("class").get("bindingRetrievable")
        if polled or (retrievable and not credentials_in(reply.body)):
            reply = await brokered.call(endpoint, "GET", binding=identifier)
            if not outcomes.is_fetched(reply):
                lost = reply.status == 404
                effect = Effect.BROKEN if lost else Effect.UNHEARD
                return Outcome(effect, reply, outcomes.describe(reply), final=lost)
        if not credentials_in(reply.body):
            return Outcome(Effect.BROKEN, reply, "the broker gave no credentials", not repeated)
        try:
            self._promote(await self._secret.write(reply.body or {}, identifier, new=True))
        except Blocked as blocked:
            return Outcome(Effect.BROKEN, reply, str(blocked), final=True)
        return outcome

    def _promote(self, secret: Object) -> None:
        brokered = self._brokered
        rotations.promote(brokered.obj, self._status, time.time())
        self._secret.note(secret)
        log.info(
            "%s %s: the Secret has new credentials", brokered.obj["kind"], key_of(brokered.obj)
        )
        brokered.ctx.event(brokered.obj, "Rotated", "the Secret has new credentials")

    async def _unbind(self, retired: Object) -> str:
        """Delete or poll for a retired binding. Return what went wrong, if anything did."""
        brokered, polled = self._brokered, "operation" in retired
        try:
            endpoint = await brokered.endpoint(brokered.placement)
        except Blocked as blocked:
            return str(blocked)
        if polled:
            outcome = await self._poll(endpoint, retired, removing=True)
        else:
            user = brokered.spec.get("deletedBy")
            reply = await brokered.call(endpoint, "DELETE", binding=retired["id"], user=user)
            outcome = outcomes.of_removal(reply)
        outcome = verdicts.of_removal(outcome, brokered.placement, endpoint.url)
        if outcome.effect is Effect.DONE:
            rotations.forget(self._status, retired)
            return ""
        running = outcome.effect in (Effect.ACCEPTED, Effect.RUNNING)
        self._hold(outcome.reply, "poll" if running else "retry")
        if running:
            retired.setdefault("operation", outcome.body.get("operation") or "")
            return ""
        retired.pop("operation", None)
        message = (await redaction.redacted(brokered, outcome, retired["id"])).message
        return f"the old binding {retired['id']} is not unbound yet: {message}"

    async def _poll(self, endpoint: Endpoint, other: Object, *, removing: bool) -> Outcome:
        reply = await self._brokered.poll(endpoint, other["operation"], None, other["id"])
        if not removing and verdicts.is_absent(reply):
            return Outcome(Effect.BROKEN, reply, outcomes.describe(reply))
        return outcomes.of_poll(reply, creating=not removing, removing=removing)

    def _is_overdue(self, successor: Object) -> bool:
        age = time.time() - (rotations.moment(successor["startedAt"]) or 0)
        return age > self._brokered.polling_limit

    def _hold(self, reply: Reply, topic: str) -> float:
        backoff = self._brokered.catalog.memory.backoff
        return backoff.hold(self._brokered.obj, topic, reply.retry_after)

    def _failed(self, message: str) -> None:
        generation = self._brokered.generation
        set_condition(self._status, ROTATED, False, FAILED, message, generation=generation)
        self._brokered.ctx.event(self._brokered.obj, FAILED, message, warning=True)
