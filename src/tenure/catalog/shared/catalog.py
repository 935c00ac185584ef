"""What the catalog's controllers share: their caches, their options and their memory."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tenure import Context, Manager
from tenure.catalog.api.kinds import (
    BINDINGS,
    CLUSTER,
    FAMILIES,
    INSTANCES,
    NAMESPACED,
    KindFamily,
    name_of,
    use_key,
)
from tenure.catalog.osb.client import OsbClient
from tenure.catalog.shared.limits import BrokerLimits, CallBackoff
from tenure.catalog.shared.progress import needs_deletion
from tenure.kube.resources import Object


@dataclass(frozen=True)
class Options:
    """The settings that the catalog's flags give. Durations are in seconds."""

    first_retry: float
    operation_timeout: float
    allow_local_brokers: bool
    cluster_id: str | None


@dataclass
class TermMemory:
    """What a leader knows of objects beyond their stored status.

    Another replica may change those objects between two terms of this replica, so the memory is
    dropped when a term ends. That also keeps secrets from lingering on a standby.
    """

    backoff: CallBackoff
    # By uid, the statuses that cannot be stored because the object's namespace is gone.
    unwritten: dict[str, Object] = field(default_factory=dict)
    # By uid and topic, the secret values that a broker may quote.
    secrets: dict[str, dict[str, set[str]]] = field(default_factory=dict, repr=False)


def placement_of(obj: Object) -> Object:
    """Return the broker and the ids of an instance or a binding, which suffice to delete it."""
    return (obj.get("status") or {}).get("placement") or {}


def family_in(placement: Object) -> KindFamily:
    return NAMESPACED if placement.get("namespacedBroker") else CLUSTER


def _uses(obj: Object) -> Iterator[str]:
    """Yield the keys of the broker, classes and plans that `obj` is provisioned on or asks for."""
    placement, home = placement_of(obj), obj["metadata"]["namespace"]
    if placement and needs_deletion(obj["status"]):
        family = family_in(placement)
        yield use_key(family.brokers, home, placement["brokerName"])
        yield use_key(family.classes, home, placement["className"])
        yield use_key(family.plans, home, placement["planName"])
    for family in FAMILIES:
        for resource, suffix in ((family.classes, "ClassRef"), (family.plans, "PlanRef")):
            if reference := obj["spec"].get(family.field(suffix)):
                yield use_key(resource, home, reference.get("name", ""))


def _unsettled(obj: Object) -> list[str]:
    settled = (obj.get("status") or {}).get("reconciledGeneration") == obj["metadata"]["generation"]
    return [] if settled else [""]


def _claims(obj: Object) -> list[str]:
    placement = placement_of(obj)
    return [claim_of(obj, placement)] if placement and needs_deletion(obj["status"]) else []


def claim_of(obj: Object, placement: Object) -> str:
    """Return a key that two objects share only if a broker would take them for the same thing."""
    broker = use_key(
        family_in(placement).brokers, obj["metadata"]["namespace"], placement["brokerName"]
    )
    # A binding's id is unique at its broker, and not only within its instance.
    key = "bindingID" if "bindingID" in placement else "instanceID"
    return f"{broker}/{key}/{placement[key]}"


def _by_spec(*path: str) -> Callable[[Object], list[str]]:
    def keys(obj: Object) -> list[str]:
        value = obj["spec"]
        for step in path:
            value = (value or {}).get(step)
        return [f"{obj['metadata'].get('namespace', '')}/{value}"]

    return keys


class Catalog:
    """The caches, options and broker client that all the catalog's controllers share.

    An index named after a spec field files objects under `NAMESPACE/VALUE`, or `/VALUE`.
    """

    osb: OsbClient

    def __init__(self, manager: Manager, options: Options) -> None:
        self.options = options
        self.memory = TermMemory(CallBackoff(options.first_retry))
        manager.while_leading(self._forget_after_term)
        self.limits = BrokerLimits()
        # Claims whose intent is being written, and is not in the cache yet.
        self.claiming: set[str] = set()
        common = {
            "uses": _uses,
            "claims": _claims,
            "namespace": lambda obj: [obj["metadata"]["namespace"]],
        }
        self.instances = manager.cache(
            name_of(INSTANCES), indexes=common | {"unsettled": _unsettled}
        )
        self.bindings = manager.cache(
            name_of(BINDINGS), indexes=common | {"instance": _by_spec("instanceRef", "name")}
        )
        self.namespaces = manager.cache("namespaces", metadata_only=True)
        self.brokers = {family: manager.cache(name_of(family.brokers)) for family in FAMILIES}
        external = {key: _by_spec(key) for key in ("externalName", "externalID")}
        self.classes, self.plans = {}, {}
        for family in FAMILIES:
            indexes = external | {"broker": _by_spec(family.field("BrokerName"))}
            self.classes[family] = manager.cache(name_of(family.classes), indexes=indexes)
            indexes = {"class": _by_spec(family.field("ClassRef"), "name")}
            self.plans[family] = manager.cache(name_of(family.plans), indexes=indexes)

    async def _forget_after_term(self, _: Context) -> None:
        try:
            await asyncio.Event().wait()
        finally:
            self.memory = TermMemory(CallBackoff(self.options.first_retry))

    def uses(self, obj: Object) -> set[str]:
        return set(_uses(obj))
