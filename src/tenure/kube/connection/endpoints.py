"""Learning the API servers' own addresses, in a pod that was given only the Service's.

Through the Service, each connection may reach another server, so a renewal can succeed while a
watch hangs. And a dead server stays behind the Service for up to 25 s, which outlasts a term.
"""

import asyncio
import ipaddress
import random
from collections.abc import Awaitable, Callable

from tenure.kube.connection.servers import Servers
from tenure.kube.errors import ApiError, KubeError
from tenure.kube.resources import Object
from tenure.log import log

SLICE = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes"
REFRESH = 60.0
MOST_SERVERS = 16


def addresses_in(endpoint_slice: Object) -> list[str]:
    """Return the URLs of the ready servers. Credentials go to these, so only IP addresses count."""
    ports = [
        each["port"]
        for each in endpoint_slice.get("ports") or []
        if each.get("name") == "https" and isinstance(each.get("port"), int)
    ]
    if not ports or endpoint_slice.get("addressType") not in ("IPv4", "IPv6"):
        return []
    ready = [
        ipaddress.ip_address(endpoint["addresses"][0])
        for endpoint in endpoint_slice.get("endpoints") or []
        if (endpoint.get("conditions") or {}).get("ready") is not False
    ]
    hosts = [f"[{address}]" if address.version == 6 else str(address) for address in ready]
    return [f"https://{host}:{ports[0]}" for host in hosts[:MOST_SERVERS]]


async def keep_learning(
    servers: Servers,
    read: Callable[[str], Awaitable[Object]],
    is_ready: Callable[[str], Awaitable[bool]],
) -> None:
    """Keep `servers` current, and leave the Service for a server that proves to be reachable."""
    told = False
    while True:
        try:
            found = addresses_in(await read(SLICE))
        except KubeError as error:
            if isinstance(error, ApiError) and error.status == 403 and not told:
                told = True
                log.info("using only the Service's address for the API servers: %s", error)
        else:
            # A network policy may block these addresses, and a managed cluster may list others.
            ready = await asyncio.gather(*map(is_ready, found))
            known = servers.addresses
            usable = [each for each, ok in zip(found, ready, strict=True) if ok or each in known]
            servers.learn(usable)
            if any(ready) and not servers.is_learnt(current := servers.current):
                chosen = random.choice([each for each, ok in zip(found, ready, strict=True) if ok])
                servers.leave(current, chosen, "it is listed in the EndpointSlice, and is ready")
        await asyncio.sleep(REFRESH)
