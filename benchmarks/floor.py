"""The least that a handover can cost: a release, its watch event and an acquiring write."""

import asyncio
import time

from benchmarks.peers import LEASE, NAMESPACE
from tenure.kube.client import Client
from tenure.kube.config import Config
from tenure.kube.resources import LEASES, Object

NAME = "floor"


async def handovers(config: Config, trials: int, pause: float) -> list[float]:
    """Time them in one process, on connections that are already open."""
    lease = {"metadata": {"name": NAME}, "spec": {"leaseDurationSeconds": LEASE}}
    selector = {"fieldSelector": f"metadata.name={NAME}"}
    gaps = []
    async with Client(config) as leader, Client(config) as standby:
        lease = await leader.request("POST", LEASES.path(NAMESPACE), body=lease)
        async with standby.watch(LEASES.path(NAMESPACE), params=selector) as events:
            # The watch keeps its connection, so this opens the one for the timed writes.
            lease = await _write(standby, lease, "first")
            for trial in range(trials):
                await asyncio.sleep(pause)
                began = time.monotonic()
                release = asyncio.create_task(_write(leader, lease, ""))
                async for _, seen in events:
                    if seen["spec"].get("holderIdentity") == "":
                        break
                lease = await _write(standby, seen, f"holder-{trial}")
                gaps.append(time.monotonic() - began)
                await release
    return gaps


async def _write(client: Client, lease: Object, holder: str) -> Object:
    body = lease | {"spec": lease["spec"] | {"holderIdentity": holder}}
    return await client.request("PUT", LEASES.path(NAMESPACE, NAME), body=body)
