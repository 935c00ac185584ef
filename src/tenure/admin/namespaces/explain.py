"""Reading the facts that bear on a namespace's deletion. `blockers` judges them."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tenure.admin.content import Item, get_or_none, list_content
from tenure.kube.client import Client
from tenure.kube.errors import KubeError
from tenure.kube.listwatch import Selection, pages
from tenure.kube.objects import get_condition
from tenure.kube.resources import (
    APISERVICES,
    CRDS,
    LEASES,
    NAMESPACES,
    NODES,
    PODS,
    Object,
    Resource,
)
from tenure.kube.survey import survey

SERVICES = Resource("", "v1", "services", "Service")
SLICES = Resource("discovery.k8s.io", "v1", "endpointslices", "EndpointSlice")
NO_SERVICE, NO_ENDPOINTS = "does not exist", "has no ready endpoints"
WEBHOOKS = [
    Resource("admissionregistration.k8s.io", "v1", f"{kind.lower()}s", kind, namespaced=False)
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
]


@dataclass(frozen=True)
class Catalog:
    """The service catalog's names. `admin` may not import the catalog, so `cli` passes them in."""

    group: str
    finalizers: frozenset[str]
    lock: str


@dataclass(frozen=True)
class Conversion:
    """A CRD whose objects in the namespace could not be read in some version."""

    crd: Object
    error: str

    @property
    def client_config(self) -> Object:
        return dict(self.crd["spec"]["conversion"]["webhook"]["clientConfig"])


# Python 3.11's asyncio.run takes the repr of its result, which can double a command's memory.
@dataclass(repr=False)
class NamespaceFacts:
    """Everything read about one namespace. `namespace` is None if it does not exist."""

    name: str
    catalog: Catalog
    namespace: Object | None = None
    # The time of the reading, by the API server's clock.
    now: float = 0
    items: list[Item] = field(default_factory=list)
    # By uid: pods, the catalog's objects, and the metadata of whatever a webhook may select.
    details: dict[str, Object] = field(default_factory=dict)
    nodes: dict[str, Object] = field(default_factory=dict)
    api_services: list[Object] = field(default_factory=list)
    webhook_configurations: list[Object] = field(default_factory=list)
    conversions: list[Conversion] = field(default_factory=list)
    # By `namespace/name`, why a Service cannot answer.
    dead_services: dict[str, str] = field(default_factory=dict)
    # The manager's Leases in every namespace, or None when they were not read.
    leases: list[Object] | None = None
    # Everything that could not be read, and the gaps among those that a blocker accounts for.
    gaps: list[str] = field(default_factory=list)
    explained_gaps: set[str] = field(default_factory=set)
    # For saved evidence, a warning that whatever was not collected is missing.
    partial: str = ""

    def closed_webhooks(self) -> Iterator[tuple[Object, Object]]:
        return closed_webhooks(self.webhook_configurations)

    def services(self) -> list[str]:
        """Return the Services that a deletion may depend on."""
        configs = [
            *(each["spec"] for each in self.api_services if unavailable(each)),
            *(hook["clientConfig"] for _, hook in self.closed_webhooks()),
            *(each.client_config for each in self.conversions),
        ]
        return sorted(set(filter(None, map(service_name, configs))))


def closed_webhooks(configurations: list[Object]) -> Iterator[tuple[Object, Object]]:
    """Yield each configuration with each webhook in it that fails closed, so can block."""
    for configuration in configurations:
        default = "Ignore" if str(configuration.get("apiVersion")).endswith("beta1") else "Fail"
        for hook in configuration.get("webhooks") or []:
            if hook.get("rules") and hook.get("failurePolicy", default) != "Ignore":
                yield configuration, hook


def has_ready(slices: list[Object]) -> bool:
    endpoints = (endpoint for each in slices for endpoint in each.get("endpoints") or [])
    return any((each.get("conditions") or {}).get("ready", True) for each in endpoints)


def service_name(config: Object) -> str:
    """Return the Service of an APIService's spec or a webhook's clientConfig, or nothing."""
    service = config.get("service")
    return f"{service['namespace']}/{service['name']}" if service else ""


def unavailable(api_service: Object) -> Object | None:
    """Return the APIService's Available condition, but only while that is False."""
    available = get_condition(api_service.get("status"), "Available")
    return available if available and available["status"] == "False" else None


async def gather(client: Client, name: str, catalog: Catalog) -> NamespaceFacts:
    found = NamespaceFacts(name, catalog, await get_or_none(client, NAMESPACES, None, name))
    served = await survey(client)
    content = await list_content(client, served.content, name)
    found.items, found.gaps = content.items, [*served.gaps, *content.gaps]
    if found.namespace:
        reader = _Reader(client, found)
        await reader.extensions(dict(zip(served.failures, served.gaps, strict=True)))
        await reader.details()
        await reader.conversions(served.content)
        await reader.services()
    found.now = client.server_time() or time.time()
    return found


@dataclass
class _Reader:
    """Fills in `found` step by step, and records each failed list as a gap."""

    client: Client
    found: NamespaceFacts

    async def read(self, selection: Selection) -> list[Object] | None:
        """List a collection. On failure, record a gap and return None."""
        try:
            return [obj async for page, _ in pages(self.client, selection) for obj in page]
        except KubeError as error:
            gap = f"cannot list {selection.resource.name}: {error}"
            if gap not in self.found.gaps:
                self.found.gaps.append(gap)
            return None

    async def extensions(self, gap_of_group: dict[str, str]) -> None:
        found = self.found
        found.api_services = await self.read(Selection(APISERVICES)) or []
        for each in filter(unavailable, found.api_services):
            if gap := gap_of_group.get(f"{each['spec'].get('group')}/{each['spec']['version']}"):
                found.explained_gaps.add(gap)
        for resource in WEBHOOKS:
            found.webhook_configurations += await self.read(Selection(resource)) or []

    async def details(self) -> None:
        found = self.found
        selective = any(hook.get("objectSelector") for _, hook in found.closed_webhooks())
        for resource in dict.fromkeys(item.resource for item in found.items):
            whole = resource == PODS or resource.group == found.catalog.group
            if whole or selective:
                listed = await self.read(Selection(resource, found.name, metadata_only=not whole))
                found.details |= {obj["metadata"].get("uid", ""): obj for obj in listed or []}
        if any(item.resource == PODS for item in found.items):
            nodes = await self.read(Selection(NODES)) or []
            found.nodes = {node["metadata"]["name"]: node for node in nodes}
        if any(found.catalog.finalizers.intersection(item.finalizers) for item in found.items):
            locks = Selection(LEASES, fields=f"metadata.name={found.catalog.lock}")
            found.leases = await self.read(locks)

    async def conversions(self, resources: list[Resource]) -> None:
        """Check the conversion webhooks.

        Only stored objects are converted, so a CRD with no objects in this namespace cannot block
        it.
        """
        found = self.found
        present = {item.resource for item in found.items}
        for resource in resources:
            gaps = {gap for gap in found.gaps if gap.startswith(f"cannot list {resource.name}:")}
            if "." not in resource.group or not (gaps or resource in present):
                continue
            definition = Selection(CRDS, fields=f"metadata.name={resource.name}")
            for crd in await self.read(definition) or []:
                if error := await self._conversion_error(resource, crd):
                    found.conversions.append(Conversion(crd, error))
                    found.explained_gaps |= gaps

    async def _conversion_error(self, resource: Resource, crd: Object) -> str:
        """List each served version, so that the API server itself calls the webhook."""
        if crd["spec"].get("conversion", {}).get("strategy") != "Webhook":
            return ""
        for version in (each["name"] for each in crd["spec"]["versions"] if each["served"]):
            path = replace(resource, version=version).path(self.found.name)
            try:
                await self.client.request("GET", path, params={"limit": 500}, timeout=45)
            except KubeError as error:
                if "conversion webhook" in str(error):
                    return str(error)
                self.found.gaps.append(f"cannot list {resource.name} in {version}: {error}")
        return ""

    async def services(self) -> None:
        found, names = self.found, self.found.services()
        faults = await asyncio.gather(*(self._fault(*name.split("/", 1)) for name in names))
        found.dead_services = {name: why for name, why in zip(names, faults, strict=True) if why}

    async def _fault(self, namespace: str, name: str) -> str:
        services = await self.read(Selection(SERVICES, namespace, fields=f"metadata.name={name}"))
        if services == []:
            return NO_SERVICE
        if services is None or services[0]["spec"].get("type") == "ExternalName":
            return ""
        slices = await self.read(Selection(SLICES, namespace, f"kubernetes.io/service-name={name}"))
        return "" if slices is None or has_ready(slices) else NO_ENDPOINTS
