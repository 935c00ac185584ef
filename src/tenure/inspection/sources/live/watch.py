"""A cluster's evidence, kept current by watches."""

import asyncio
from collections.abc import AsyncIterator, Callable

from tenure.inspection.evidence import Evidence
from tenure.inspection.sources.live.cluster import Cluster
from tenure.kube.listwatch import Selection, changes
from tenure.kube.resources import NODES, PODS
from tenure.log import RepeatFilter

# A lock's expiry causes no watch event, so the evidence is yielded on a timer.
TICK = 0.5


async def follow(cluster: Cluster, warn: Callable[[str], None]) -> AsyncIterator[Evidence]:
    """Yield fresh evidence at each tick, except while a watch of locks is behind."""
    first = await cluster.read(events=False)
    yield first
    mirrors = [_Mirror(cluster, selection, warn) for selection in cluster.readable]
    tasks = [asyncio.create_task(mirror.run()) for mirror in mirrors]
    try:
        while True:
            for crashed in (await asyncio.wait(tasks, timeout=TICK))[0]:
                crashed.result()
            if all(mirror.usable for mirror in mirrors):
                evidence = Evidence(pods_listed=first.pods_listed)
                for mirror in mirrors:
                    mirror.add_to(evidence, cluster.client.server_time())
                yield evidence
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class _Mirror:
    """The facts from one watched collection, by uid. `usable` says that they are fit to show."""

    def __init__(self, cluster: Cluster, selection: Selection, warn: Callable[[str], None]) -> None:
        self.usable = False
        self._cluster = cluster
        self._selection = selection
        self._failures = RepeatFilter(warn)
        self._facts: dict[str, Evidence] = {}

    async def run(self) -> None:
        filling = self._facts
        async for change in changes(self._cluster.client, self._selection):
            match change:
                case "listing", _:
                    filling = {}
                case "synced", _:
                    self._facts, self.usable = filling, True
                case "listed" | "changed" | "deleted" as what, dict() as obj:
                    if what != "listed":  # A list can succeed while every watch is refused.
                        self._failures.recovered()
                    facts, uid = Evidence(), obj["metadata"]["uid"]
                    if what != "deleted":
                        await self._cluster.absorb(facts, obj, self._selection)
                    if facts.locks or facts.pods or facts.nodes:
                        filling[uid] = facts
                    else:
                        filling.pop(uid, None)
                case "failed", error:
                    # Stale pods or nodes only blur a detail, but stale locks would all seem
                    # expired.
                    self.usable = self._selection.resource in (PODS, NODES)
                    self._failures.warn(f"cannot watch {self._selection.resource.name}: {error}")

    def add_to(self, evidence: Evidence, now: float | None) -> None:
        for facts in self._facts.values():
            for lock in facts.locks:
                lock.source.read_at = now
            evidence.locks += facts.locks
            evidence.pods += facts.pods
            evidence.nodes += facts.nodes
