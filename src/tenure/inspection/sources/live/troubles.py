"""Reading which objects a Tenure controller has reported to be in trouble."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress

from tenure.inspection.evidence import Trouble
from tenure.inspection.sources.live.cluster import AT_ONCE, Cluster
from tenure.kube.client import JSON, METADATA
from tenure.kube.discovery import Discovery
from tenure.kube.errors import ApiError, KubeError
from tenure.kube.listwatch import Selection
from tenure.kube.resources import EVENTS
from tenure.kube.troubles import REPORTER


async def read_troubles(
    cluster: Cluster, namespace: str | None, choose: Callable[[list[Trouble]], Iterable[Trouble]]
) -> None:
    """Add the events, and keep the chosen ones, unless their object has gone since."""
    client, evidence = cluster.client, cluster.evidence
    selection = Selection(EVENTS, namespace, fields=f"reportingComponent={REPORTER}")
    await cluster.collect(selection, hides_elections=False)
    discovery, slots = Discovery(client), asyncio.Semaphore(AT_ONCE)

    async def may_exist(each: Trouble) -> bool:
        with suppress(KubeError):
            async with slots:
                resource = await discovery.of_kind(each.api_version, each.kind)
                path = resource.path(each.namespace, each.name)
                try:
                    found = await client.request("GET", path, accept=f"{METADATA},{JSON}")
                except ApiError as error:
                    return not error.is_missing(resource)
                return bool(found["metadata"].get("uid") == each.uid)
        return True

    chosen = list(choose(evidence.troubles))
    exist = await asyncio.gather(*map(may_exist, chosen))
    evidence.troubles = [each for each, exists in zip(chosen, exist, strict=True) if exists]
