"""What a broker's answer means for one object, given whose id it has. No I/O.

`osb.outcomes` reads an answer as OSB's table does, which assumes that every id is new.
"""

import re
from dataclasses import replace

from tenure import Object
from tenure.catalog.osb.outcomes import Effect, Outcome, Reply, describe
from tenure.catalog.rules import moves
from tenure.catalog.rules.origins import CLAIMED, Origin

ADOPTED, TIMED_OUT = "Adopted", "ErrorReconciliationRetryTimeout"
# An asynchronous broker reports a conflict only in words.
CONFLICT = re.compile(r"already[ _-]?exist", re.IGNORECASE)
NOT_OURS = "the id is in use, and is left alone; if it is yours, set spec.adopt"


def is_absent(reply: Reply) -> bool:
    """Whether a broker says that it has no such thing. A page that is not JSON is a proxy's."""
    return reply.status in (404, 410) and reply.body is not None


def of_lookup(reply: Reply, status: Object) -> Outcome | None:
    """Interpret the fetch of something to adopt. None means that a repeated PUT must tell."""
    if reply.status == 200 and reply.body is not None:
        if reply.body.get("service_id") not in (None, "", status["placement"]["serviceID"]):
            message = "the broker has this id under another service; check the class and the id"
            return Outcome(Effect.TAKEN, reply, message, final=True)
        return Outcome(Effect.DONE, reply, reason=ADOPTED)
    if is_absent(reply) and status["origin"] == Origin.IMPORTED:
        message = "the broker has nothing to adopt under this id; check the externalID"
        return Outcome(Effect.TAKEN, reply, message, final=True)
    # Some brokers offer fetching in their catalog, and then do not serve it.
    if is_absent(reply) or reply.status in (400, 404, 405, 501):
        return None
    return Outcome(Effect.UNCERTAIN, reply, describe(reply))


def of_creation(outcome: Outcome, status: Object, *, repeated: bool) -> Outcome:
    """Correct the outcome of a provision or a bind, or of its poll, for the object's origin."""
    origin, reply = status["origin"], outcome.reply
    request = status.get("inProgressProperties") or {}
    failed = outcome.body.get("state") == "failed"
    conflict = reply.status == 409 and not status["asyncOpInProgress"]
    if origin == Origin.CREATED:
        # Nobody else can have this id, so a conflict is with our own earlier request.
        again = conflict and repeated
        return replace(outcome, effect=Effect.BROKEN, final=False) if again else outcome
    if conflict or (failed and CONFLICT.search(outcome.message)):
        if origin in CLAIMED and status.get("failedAtBroker"):
            message = (
                "what the broker has under this id has failed; delete and re-create the object"
            )
            return Outcome(Effect.UNCERTAIN, reply, message, final=True)
        if origin in CLAIMED and not request.get("absent"):
            return Outcome(Effect.DONE, Reply(409, {}), reason=ADOPTED)
        if origin in CLAIMED:
            # The fetch found nothing, so it is still being created. A later fetch will tell.
            message = (
                "the broker says that the id is in use, but a fetch does not find it. Unless it is "
                "still being created, the broker's catalog is wrong to call it retrievable"
            )
            return Outcome(Effect.UNCERTAIN, reply, message)
        # A request that differs from our earlier one may conflict with what that one created.
        effect = Effect.UNCERTAIN if request.get("varied") else Effect.TAKEN
        return Outcome(effect, reply, f"{outcome.message}; {NOT_OURS}", final=True)
    if origin == Origin.IMPORTED and reply.status == 201:
        message = "the broker had nothing under this id and has created it; delete this object"
        return Outcome(Effect.UNCERTAIN, reply, message, final=True)
    if origin in CLAIMED and outcome.effect is Effect.DONE and reply.status == 200:
        return outcome if status["asyncOpInProgress"] else replace(outcome, reason=ADOPTED)
    return outcome


def of_removal(outcome: Outcome, placement: Object, url: str) -> Outcome:
    """Believe that something is gone only from the broker that held it."""
    if outcome.effect is Effect.DONE and (doubt := moves.doubt(placement, url)):
        return Outcome(Effect.UNCERTAIN, outcome.reply, doubt)
    return outcome


def of_overdue(outcome: Outcome, limit: float, *, creating: bool, removing: bool) -> Outcome:
    """Correct the outcome of a poll that was made after the polling limit."""
    # An unanswered poll says nothing: the service may have been ready, and in use, for days.
    if outcome.effect is Effect.RUNNING or (outcome.effect is Effect.UNHEARD and not creating):
        effect = Effect.BROKEN if creating else Effect.UNCERTAIN
        message = f"the broker did not finish within {limit:g}s"
        return Outcome(effect, outcome.reply, message, not removing, "" if removing else TIMED_OUT)
    return outcome
