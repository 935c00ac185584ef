"""The Open Service Broker API's table of answers, as pure functions."""

from dataclasses import dataclass, field
from enum import Enum, auto

from tenure import Object


@dataclass(frozen=True)
class Reply:
    """A broker's answer to one request, or the reason why none came."""

    # 0 when there was no answer, and `failure` says why.
    status: int = 0
    # None unless the body is a JSON object within the size limit.
    body: Object | None = field(default=None, repr=False)
    retry_after: float | None = None
    failure: str = ""
    # False only when it is certain that the request never left.
    sent: bool = True


class Effect(Enum):
    """What a request did at the broker, as far as the answer shows."""

    DONE = auto()
    # The broker has begun (ACCEPTED) or goes on with (RUNNING) the operation, and must be polled.
    ACCEPTED = auto()
    RUNNING = auto()
    # A poll got no usable answer. The operation may be running still.
    UNHEARD = auto()
    # This request changed nothing.
    REFUSED = auto()
    # The id is not this object's, so the object has nothing to delete.
    TAKEN = auto()
    # The request may have applied. Repeating the request will tell.
    UNCERTAIN = auto()
    # Something may be left at the broker, and must be deleted: orphan mitigation.
    BROKEN = auto()


@dataclass(frozen=True)
class Outcome:
    """A broker's reply, and what the reply means for the operation."""

    effect: Effect
    reply: Reply
    message: str = ""
    # Whether trying the same again is pointless.
    final: bool = False
    # The condition's reason, where it is not the operation's usual one.
    reason: str = ""
    body: Object = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "body", self.reply.body or {})


def describe(reply: Reply) -> str:
    """Put a reply into words. The broker may quote secrets, so redact them before storing this."""
    if not reply.status:
        return reply.failure
    body = reply.body or {}
    words = [text for key in ("error", "description") if isinstance(text := body.get(key), str)]
    hint = {401: "check the broker's credentials", 412: "give the broker an older osbVersion"}
    hint |= dict.fromkeys((301, 302, 303, 307, 308), "redirects are not followed; correct its url")
    words += [hint.get(reply.status) or (reply.failure if reply.status < 300 else "")]
    return ": ".join(filter(None, [f"the broker answered {reply.status}", *words]))


def _well_formed(reply: Reply) -> bool:
    types = {"credentials": dict, "operation": str, "dashboard_url": str}
    body = reply.body
    return body is not None and all(isinstance(body.get(k), t | None) for k, t in types.items())


def is_fetched(reply: Reply) -> bool:
    return reply.status == 200 and _well_formed(reply)


def _is_final(reply: Reply) -> bool:
    passing = ("ConcurrencyError", "MaintenanceInfoConflict")
    return reply.status in (400, 409, 422) and (reply.body or {}).get("error") not in passing


def of_creation(reply: Reply) -> Outcome:
    """Interpret the reply to a provision or a bind."""
    if reply.status in (200, 201, 202) and _well_formed(reply):
        return Outcome(Effect.ACCEPTED if reply.status == 202 else Effect.DONE, reply)
    if not reply.sent or 400 <= reply.status < 500:
        return Outcome(Effect.REFUSED, reply, describe(reply), final=_is_final(reply))
    if reply.status == 200 or 300 <= reply.status < 400:
        return Outcome(Effect.UNCERTAIN, reply, describe(reply))
    return Outcome(Effect.BROKEN, reply, describe(reply))


def of_update(reply: Reply) -> Outcome:
    if reply.status in (200, 202) and _well_formed(reply):
        return Outcome(Effect.ACCEPTED if reply.status == 202 else Effect.DONE, reply)
    refused = not reply.sent or 400 <= reply.status < 500
    final = _is_final(reply) or (reply.body or {}).get("update_repeatable") is False
    return Outcome(Effect.REFUSED if refused else Effect.UNCERTAIN, reply, describe(reply), final)


def of_removal(reply: Reply) -> Outcome:
    """Interpret the reply to a deprovision or an unbind. No failure of those is final."""
    # A 200 that is not JSON may be a proxy's page, and trusting that would leave an orphan.
    if reply.status == 410 or (reply.status == 200 and reply.body is not None):
        return Outcome(Effect.DONE, reply)
    if reply.status == 202 and _well_formed(reply):
        return Outcome(Effect.ACCEPTED, reply)
    return Outcome(Effect.UNCERTAIN, reply, describe(reply))


def of_poll(reply: Reply, *, creating: bool, removing: bool) -> Outcome:
    body = reply.body or {}
    state = body.get("state") if reply.status == 200 else None
    said = text if isinstance(text := body.get("description"), str) else ""
    if state == "succeeded" or (removing and reply.status == 410):
        return Outcome(Effect.DONE, reply)
    if state == "in progress":
        return Outcome(Effect.RUNNING, reply, said)
    if state == "failed":
        message = ": ".join(filter(None, ["the broker reports that it failed", said]))
        effect = Effect.BROKEN if creating else Effect.UNCERTAIN
        return Outcome(effect, reply, message, final=not removing)
    if removing and reply.status == 404:
        # Many brokers forget a deleted instance, but only repeating the DELETE proves it gone.
        return Outcome(Effect.UNCERTAIN, reply, describe(reply))
    return Outcome(Effect.UNHEARD, reply, describe(reply))
