"""What the catalog's controllers share: their caches, their options, and the way to a broker."""

import asyncio
import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tenure import Context, Kube, Manager, key_of
from tenure.catalog.api.kinds import (
    BINDINGS,
    BROKER_AUTH,
    CLUSTER,
    FAMILIES,
    INSTANCES,
    NAMESPACED,
    KindFamily,
    family_of,
    name_of,
    use_key,
)
from tenure.catalog.osb.client import Endpoint, OsbClient
from tenure.catalog.shared.limits import BrokerLimits, CallBackoff
from tenure.catalog.shared.parameters import secret_data
from tenure.catalog.shared.problems import Blocked
from tenure.catalog.shared.progress import needs_deletion
from tenure.kube.objects import finalizer_addition, finalizers_of
from tenure.kube.resources import Object

AUTH_REASON = "ErrorGettingAuthCredentials"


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


def auth_secret_of(broker: Object) -> tuple[str, str, str] | None:
    """Return the scheme, and the namespace and name of the broker's authentication Secret.

    A namespaced broker can name a Secret only in its own namespace.
    """
    for scheme, source in (broker["spec"].get("authInfo") or {}).items():
        reference = source["secretRef"]
        return (
            scheme,
            broker["metadata"].get("namespace") or reference["namespace"],
            reference["name"],
        )
    return None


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

    async def endpoint(self, kube: Kube, broker: Object, *, protect: bool = False) -> Endpoint:
        """Read the broker's credentials. With `protect`, keep their Secret from being deleted."""
        spec, authorization, secrets = broker["spec"], "", []
        if reference := auth_secret_of(broker):
            scheme, namespace, name = reference
            secret = await kube.get("secrets", name, namespace)
            keys = ("username", "password") if scheme == "basic" else ("token",)
            if not secret or not (data := secret_data(secret)).keys() >= set(keys):
                needed = f"a Secret {namespace}/{name} with {' and '.join(keys)}"
                raise Blocked(AUTH_REASON, f"the broker needs {needed}; create it")
            # `echo` and editors leave a newline at the end.
            values = [data[key].rstrip(b"\r\n") for key in keys]
            token = base64.b64encode(b":".join(values)) if scheme == "basic" else values[0]
            if not (token.isascii() and token.decode().isprintable()):
                raise Blocked(AUTH_REASON, f"the token in {namespace}/{name} is not one ASCII line")
            authorization = f"{scheme.title()} {token.decode()}"
            secrets = [token.decode(), values[-1].decode(errors="replace")]
            if protect:
                await _protect(kube, secret)
        return Endpoint(
            spec["url"],
            authorization,
            tuple(secrets),
            spec.get("caBundle") or "",
            bool(spec.get("insecureSkipTLSVerify")),
            trusted=family_of(broker) is CLUSTER or self.options.allow_local_brokers,
        )


async def _protect(kube: Kube, secret: Object) -> None:
    metadata = secret["metadata"]
    if "deletionTimestamp" in metadata:
        name = key_of(secret)
        raise Blocked(AUTH_REASON, f"the Secret {name} is being deleted; give the broker another")
    if BROKER_AUTH not in finalizers_of(secret) or BROKER_AUTH not in metadata.get("labels", {}):
        patch = finalizer_addition(secret, BROKER_AUTH)
        patch["metadata"]["labels"] = {BROKER_AUTH: "true"}
        await kube.patch(secret, patch)
