"""What a namespaced broker may reach, from its namespace's Services and the cluster's networks."""

import time
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_network
from weakref import WeakKeyDictionary

from tenure import Kube, KubeError, NotServed, Object
from tenure.catalog.osb.addresses import Address, Network, Reach, parse
from tenure.catalog.rules.problems import Blocked
from tenure.catalog.shared.catalog import Catalog

SERVICES, SLICES = "services", "endpointslices.discovery.k8s.io"
NODES, SERVICE_RANGES = "nodes", "servicecidrs.networking.k8s.io"
# The slices that Kubernetes fills from a headless Service's selector, and nobody writes by hand.
OF_HEADLESS = (
    "endpointslice.kubernetes.io/managed-by=endpointslice-controller.k8s.io,"
    "service.kubernetes.io/headless"
)
# A list of nodes is large and seldom changes, so the networks are kept for this many seconds.
KEPT_FOR = 60.0
_networks: WeakKeyDictionary[Catalog, tuple[float, tuple[Network, ...]]] = WeakKeyDictionary()


async def reach_of(catalog: Catalog, kube: Kube, broker: Object) -> Reach | None:
    """Return None for a broker that may have any address."""
    namespace = broker["metadata"].get("namespace")
    if not namespace or catalog.options.allow_local_brokers:
        return None
    try:
        services = await kube.list(SERVICES, namespace)
        slices = await kube.list(SLICES, namespace, labels=OF_HEADLESS)
        cluster = await _cluster(catalog, kube)
    except KubeError as error:
        message = f"cannot tell which addresses the broker may have: {error}"
        raise Blocked("ErrorCheckingBrokerAddress", message) from None
    return Reach(frozenset(own_addresses(services, slices)), cluster)


async def _cluster(catalog: Catalog, kube: Kube) -> tuple[Network, ...]:
    expiry, networks = _networks.get(catalog, (0, ()))
    if expiry <= time.monotonic():
        ranges = []
        # Kubernetes serves them from 1.33.
        with suppress(NotServed):
            ranges = await kube.list(SERVICE_RANGES)
        networks = tuple(cluster_networks(ranges, await kube.list(NODES)))
        _networks[catalog] = time.monotonic() + KEPT_FOR, networks
    return networks


def own_addresses(services: list[Object], slices: list[Object]) -> Iterator[tuple[Address, int]]:
    """Yield what leads only to the namespace's own pods.

    A Service without a selector, an external name and an external IP lead wherever their author
    likes. So may another port of a cluster IP, since kube-proxy can put that address on the node.
    """
    for spec in (service["spec"] for service in services):
        if spec.get("selector"):
            yield from _pairs(spec.get("clusterIPs") or [], spec.get("ports") or [])
    for each in slices:
        for endpoint in each.get("endpoints") or []:
            yield from _pairs(endpoint["addresses"], each.get("ports") or [])


def _pairs(addresses: list[str], ports: list[Object]) -> Iterator[tuple[Address, int]]:
    numbers = [port["port"] for port in ports if port.get("protocol") == "TCP" and "port" in port]
    for text in addresses:
        # A headless Service has "None".
        with suppress(ValueError):
            yield from [(parse(text), number) for number in numbers]


def cluster_networks(ranges: list[Object], nodes: list[Object]) -> Iterator[Network]:
    """Yield the networks of the cluster's Services, pods and nodes."""
    texts = [text for each in ranges for text in each["spec"]["cidrs"]]
    for node in nodes:
        texts += (node.get("spec") or {}).get("podCIDRs") or []
        addresses = (node.get("status") or {}).get("addresses") or []
        texts += [each["address"] for each in addresses if each["type"] == "InternalIP"]
    for text in texts:
        # Nothing validates a node's address.
        with suppress(ValueError):
            yield ip_network(text, strict=False)
