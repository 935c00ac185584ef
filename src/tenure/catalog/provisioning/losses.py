"""Keeping a restored instance that its broker has lost from coming back Ready and empty.

The provision request that takes an instance over would also make a missing one anew. So the broker
is asked first. If it will not say, the request is sent, and `status.replaced` keeps the instance
from being Ready unless the answer shows that the broker had it.
"""

from collections.abc import Awaitable, Callable

from tenure.catalog.api.kinds import ACCEPT_EMPTY
from tenure.catalog.osb import outcomes
from tenure.catalog.osb.client import Endpoint
from tenure.catalog.osb.outcomes import Effect, Reply
from tenure.catalog.provisioning import records
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.rules import moves
from tenure.catalog.rules.problems import Blocked
from tenure.catalog.rules.progress import MISSING, REPLACED, ask_for_empty
from tenure.objects import annotations_of

# A request with one of these answers, or with none, is worth repeating.
PASSING = (408, 429, 502, 503, 504)


def is_empty_accepted(brokered: BrokeredObject) -> bool:
    """The annotation names the object's uid, so that no backup carries the consent along."""
    return bool(annotations_of(brokered.obj).get(ACCEPT_EMPTY) == brokered.uid)


def doubt_request(brokered: BrokeredObject) -> None:
    """Record that the current request may make an empty instance."""
    if REPLACED not in brokered.status:
        brokered.progress.doubt_contents("maybe", brokered.uid)
        brokered.status["inProgressProperties"]["doubted"] = True


def clear_request(brokered: BrokeredObject) -> None:
    """The current request has made nothing. That says nothing about an earlier one."""
    if brokered.status.get("inProgressProperties", {}).pop("doubted", False):
        brokered.status.pop(REPLACED, None)


async def take_over(
    brokered: BrokeredObject, put: Callable[[], Awaitable[tuple[Reply, Endpoint]]]
) -> tuple[Reply, Endpoint]:
    """Make the provision request `put`. Raise `Blocked` instead if the instance is gone."""
    status, endpoint = brokered.status, await brokered.endpoint(brokered.placement, creating=True)
    if doubt := moves.doubt(brokered.placement, endpoint.url):
        return Reply(failure=doubt, sent=False), endpoint
    last = await brokered.poll(endpoint, None, brokered.asker)
    if not last.status or last.status in PASSING:
        return Reply(failure=outcomes.describe(last), sent=False), endpoint
    state = (last.body or {}).get("state") if last.status == 200 else None
    # A fetch does not find what is still being created. A poll's 404 may only mean no such route.
    absent = status["inProgressProperties"].get("absent") and state != "in progress"
    gone = last.status == 410 and last.body is not None
    if absent or gone or (status.get("missing") and not state):
        status["missing"] = True
        advice = f"to have a new, empty one, {ask_for_empty(brokered.uid)}"
        raise Blocked(MISSING, f"the broker no longer has the instance; {advice}")
    status.pop("missing", None)
    if not state:
        doubt_request(brokered)
        await brokered.save(intent=True)
        await records.keep_record(brokered)
    reply, endpoint = await put()
    if reply.status == 201:
        brokered.progress.doubt_contents("yes", brokered.uid)
    elif reply.status == 202 and state != "in progress":
        doubt_request(brokered)
    # A malformed 200 may be a proxy's, and does not show that the broker had the instance.
    elif outcomes.of_creation(reply).effect in (Effect.DONE, Effect.REFUSED):
        clear_request(brokered)
    return reply, endpoint
