"""What the catalog's controllers share: their caches, their options and their memory."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from tenure import Cache, Context, Manager, Object, key_of
from tenure.catalog.api.kinds import (
    BINDINGS,
    CLUSTER,
    FAMILIES,
    INSTANCES,
    NAMESPACED,
    KindFamily,
    broker_of,
    family_of,
    name_of,
    use_key,
)
from tenure.catalog.osb.client import OsbClient
from tenure.catalog.rules import moves
from tenure.catalog.rules.progress import needs_deletion
from tenure.catalog.rules.rotations import other_ids
from tenure.catalog.shared.limits import BrokerLimits, CallBackoff, CheckSchedule


@dataclass(frozen=True)
class Options:
    """The settings that the catalog's flags give. Durations are in seconds."""

    first_retry: float
    operation_timeout: float
    allow_local_brokers: bool
    cluster_id: str | None
    check_interval: float = 900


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
    checks: CheckSchedule = field(default_factory=CheckSchedule)
    # By a broker's uid, an object that needed the broker when last looked at.
    witnesses: dict[str, Object] = field(default_factory=dict)


def placement_of(obj: Object) -> Object:
    """Return the broker and the ids of an instance or a binding, which suffice to delete it."""
    return (obj.get("status") or {}).get("placement") or {}


def family_in(placement: Object) -> KindFamily:
    return NAMESPACED if placement.get("namespacedBroker") else CLUSTER


def uses(obj: Object) -> Iterator[str]:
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


def users_of(cache: Cache[Object], offer: Object) -> list[str]:
    """Return the keys of the instances or bindings that use a broker, a class or a plan."""
    family, metadata = family_of(offer), offer["metadata"]
    resource = next(
        r for r in (family.brokers, family.classes, family.plans) if r.kind == offer["kind"]
    )
    return cache.keys("uses", use_key(resource, metadata.get("namespace"), metadata["name"]))


def _unsettled(obj: Object) -> list[str]:
    settled = (obj.get("status") or {}).get("reconciledGeneration") == obj["metadata"]["generation"]
    return [] if settled else [""]


def _if_deleted(obj: Object) -> list[str]:
    return [key_of(obj)] if "deletionTimestamp" in obj["metadata"] else []


def _claims(obj: Object) -> set[str]:
    placement = placement_of(obj)
    owed = placement and needs_deletion(obj["status"])
    return claims_of(obj, placement, other_ids(obj["status"]), by_url=True) if owed else set()


def claims_of(
    obj: Object, placement: Object, others: Iterable[str] = (), *, by_url: bool
) -> set[str]:
    """Return keys that two objects share only if a broker would take them for the same thing.

    A copy in another namespace may reach the same broker through a broker object of its own, which
    `by_url` catches. But one URL may also keep its accounts' ids apart, so only copies go by it.
    """
    family, home = family_in(placement), obj["metadata"]["namespace"]
    # A binding's id is unique at its broker, and not only within its instance.
    key = "bindingID" if "bindingID" in placement else "instanceID"
    # The class keeps its name while instances move to a renamed broker.
    scopes = [
        use_key(family.brokers, home, placement["brokerName"]),
        use_key(family.classes, home, placement["className"]),
        *filter(None, [by_url and placement.get("brokerURL")]),
    ]
    ids = {placement[key], obj["spec"].get("externalID") or placement[key], *others}
    return {f"{scope}/{key}/{each}" for scope in scopes for each in ids}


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
            "uses": uses,
            "claims": _claims,
            "externalID": lambda obj: [obj["spec"].get("externalID", "")],
            "namespace": lambda obj: [obj["metadata"]["namespace"]],
        }
        self.instances = manager.cache(
            name_of(INSTANCES), indexes=common | {"unsettled": _unsettled, "deleted": _if_deleted}
        )
        self.bindings = manager.cache(
            name_of(BINDINGS),
            indexes=common
            | {"instance": _by_spec("instanceRef", "name"), "secret": _by_spec("secretName")},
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

    def latest(self, obj: Object) -> Object:
        """Return `obj` with any status that could not be stored."""
        status = self.memory.unwritten.get(obj["metadata"]["uid"])
        return obj | {"status": status} if status else obj

    def entry(self, obj: Object, placement: Object, what: str) -> Object | None:
        """Return the cached `broker`, `class` or `plan` of a placement."""
        family = family_in(placement)
        caches = {"broker": self.brokers, "class": self.classes, "plan": self.plans}[what]
        return caches[family].get(placement[f"{what}Name"], family.home(obj))

    def offered(self, obj: Object, placement: Object, what: str) -> Object:
        """Return the spec of that entry, or {} if it was deleted."""
        return (self.entry(obj, placement, what) or {}).get("spec") or {}

    def followed(self, obj: Object, placement: Object) -> Object:
        """Return `placement` after any renaming of its broker, and with that broker's URL."""
        broker = self.entry(obj, placement, "broker")
        leaving = not broker or "deletionTimestamp" in broker["metadata"]
        if leaving and (service := self.entry(obj, placement, "class")):
            placement = placement | {"brokerName": broker_of(service)}
            broker = self.entry(obj, placement, "broker")
        return moves.located(placement, broker) if broker else placement
