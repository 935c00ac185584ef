"""Asking a broker, now and then, whether it still has an instance."""

import random
from contextlib import suppress
from math import inf

from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.rules import changes, moves, verdicts
from tenure.catalog.rules.problems import Blocked
from tenure.catalog.shared.limits import limit_key


async def check(brokered: BrokeredObject) -> float:
    """Fetch the instance if that is due and the broker offers it. Return when it is next due."""
    if not brokered.offered("class").get("instanceRetrievable"):
        return inf
    catalog = brokered.catalog
    if wait := catalog.memory.checks.remaining(brokered.uid, _listing(brokered)):
        return wait
    # Checks have their own limit, so that they never keep an order waiting.
    key = f"checks of {limit_key(brokered.obj, brokered.placement)}"
    if catalog.limits.is_full(key):
        return random.uniform(1, 10)
    # An unanswered check changes nothing: the service may work well without its broker.
    with suppress(Blocked):
        async with catalog.limits.enter(key):
            await _fetch(brokered)
    await brokered.save(intent=True)
    return postpone(brokered)


async def _fetch(brokered: BrokeredObject) -> None:
    endpoint = await brokered.endpoint(brokered.placement)
    reply = await brokered.call(endpoint, "GET")
    if verdicts.is_absent(reply) and (doubt := moves.doubt(brokered.placement, endpoint.url)):
        brokered.ctx.event(brokered.obj, "BrokerChanged", doubt, warning=True)
    elif verdicts.is_absent(reply):
        brokered.status["missing"] = True
    elif reply.status == 200 and reply.body is not None:
        brokered.status.pop("missing", None)
        if version := changes.version_in(reply.body):
            brokered.status.setdefault("externalProperties", {})[changes.VERSION] = version
    brokered.progress.reassess()


def postpone(brokered: BrokeredObject) -> float:
    wait = brokered.catalog.options.check_interval * random.uniform(0.9, 1)
    brokered.catalog.memory.checks.postpone(brokered.uid, _listing(brokered), wait)
    return wait


def _listing(brokered: BrokeredObject) -> str:
    broker = brokered.catalog.entry(brokered.obj, brokered.placement, "broker") or {}
    return str((broker.get("status") or {}).get("reconciledGeneration"))
