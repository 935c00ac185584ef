"""Reading evidence from a cluster, as far as the user's rights allow."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from tenure.admin.content import some_of
from tenure.election.core.layout import OTHER_LAYOUT
from tenure.errors import TenureError
from tenure.inspection.evidence import Evidence, Lock, Scope, Source
from tenure.inspection.sources.objects import absorb
from tenure.inspection.sources.settling import settle
from tenure.inspection.sources.shapes import needs_data
from tenure.kube.client import Client
from tenure.kube.errors import ApiError, KubeError
from tenure.kube.listwatch import Selection, pages
from tenure.kube.resources import (
    CONFIGMAPS,
    ENDPOINTS,
    EVENTS,
    LEASES,
    NAMESPACES,
    NODES,
    PODS,
    Object,
    Resource,
)

PROJECTS = Resource("project.openshift.io", "v1", "projects", "Project", namespaced=False)
KOPF = (
    Resource("kopf.dev", "v1", "kopfpeerings", "KopfPeering"),
    Resource("kopf.dev", "v1", "clusterkopfpeerings", "ClusterKopfPeering", namespaced=False),
)
CLUSTER_VERSIONS = Resource(
    "config.openshift.io", "v1", "clusterversions", "ClusterVersion", namespaced=False
)
CONTROL_PLANE = ("kube-system", "openshift-etcd", "openshift-kube-apiserver")
AT_ONCE = 8
NAMED_IN_A_GAP = 5

T = TypeVar("T")


class Cluster:
    """Lists a cluster's locks, pods, nodes and events into `evidence`. A failed list is a gap."""

    def __init__(
        self, client: Client, namespace: str | None, evidence: Evidence | None = None
    ) -> None:
        self.client = client
        self.evidence = evidence or Evidence(Scope())
        # What could be listed, which is what `--watch` then follows.
        self.readable: list[Selection] = []
        self._namespace = namespace
        self._visible: asyncio.Task[list[str]] | None = None
        self._slots = asyncio.Semaphore(AT_ONCE)

    async def read(self, *, events: bool) -> Evidence:
        namespace = self._namespace
        locks = [
            Selection(LEASES, namespace, fields="metadata.namespace!=kube-node-lease"),
            Selection(CONFIGMAPS, namespace, metadata_only=True),
            Selection(ENDPOINTS, namespace, metadata_only=True),
            *(Selection(kind, namespace) for kind in await self._kopf_kinds()),
        ]
        # A holder's pod may be in any namespace. Whole pods are large, so their pages are small.
        details = [Selection(PODS, page_size=250), Selection(NODES, page_size=100)]
        if events:
            reasons = ("LeaderElection", OTHER_LAYOUT)
            details += [Selection(EVENTS, namespace, fields=f"reason={each}") for each in reasons]
        await asyncio.gather(
            *(self.collect(selection, hides_elections=True) for selection in locks),
            *(self.collect(selection, hides_elections=False) for selection in details),
        )
        await self._confirm_disagreements()
        await self._check_namespace()
        if events:
            settle(self.evidence)
        return self.evidence

    async def read_background(self) -> None:
        """Add what the control plane has been doing, as far as the cluster has that to show."""
        events = (Selection(EVENTS, ns, fields="involvedObject.kind=Pod") for ns in CONTROL_PLANE)
        await asyncio.gather(*map(self._try, [*events, Selection(CLUSTER_VERSIONS)]))

    async def collect(self, selection: Selection, *, hides_elections: bool) -> None:
        """Add a collection's facts, by namespace if the user may not list it cluster-wide."""
        error, where = await self._try(selection), selection.namespace or "any namespace"
        if _forbidden(error) and not selection.namespace and selection.resource.namespaced:
            self._visible = self._visible or asyncio.create_task(self._visible_namespaces())
            names = await self._visible
            errors = await asyncio.gather(
                *(self._try(replace(selection, namespace=n)) for n in names)
            )
            failed = [name for name, each in zip(names, errors, strict=True) if each]
            error, where = next(filter(None, errors), None), some_of(failed, NAMED_IN_A_GAP)
        if error:
            scope = f" in {where}" if selection.resource.namespaced else ""
            cause = describe_failure(error, "list them")
            message = f"cannot list {selection.resource.name}{scope}: {cause}"
            self.evidence.gap(message, hides_elections=hides_elections)

    async def absorb(self, evidence: Evidence, obj: Object, selection: Selection) -> None:
        if selection.resource == CONFIGMAPS and needs_data(obj):
            metadata = obj["metadata"]
            obj = await self._get(CONFIGMAPS, metadata["namespace"], metadata["name"]) or {}
        absorb(evidence, obj, self._source(selection.resource))

    async def _try(self, selection: Selection) -> KubeError | None:
        try:
            async with self._slots:
                async for items, _ in pages(self.client, selection):
                    source = self._source(selection.resource)
                    unsure = []
                    for item in items:
                        if selection.resource == CONFIGMAPS and needs_data(item):
                            unsure.append(item)
                        else:
                            absorb(self.evidence, item, source)
                    items.clear()
                    await _each(unsure, lambda item: self.absorb(self.evidence, item, selection))
        except KubeError as error:
            return error
        self.readable.append(selection)
        if selection.resource == PODS:
            self.evidence.pods_listed.add(selection.namespace)
        self.evidence.listed.add((selection.resource.kind, selection.namespace))
        return None

    def _source(self, resource: Resource) -> Source:
        return Source(f"cluster {resource.plural}", read_at=self.client.server_time())

    async def _get(self, resource: Resource, namespace: str | None, name: str) -> Object | None:
        try:
            return await self.client.request("GET", resource.path(namespace, name))
        except KubeError as error:
            if not (isinstance(error, ApiError) and error.status == 404):
                self.evidence.gap(f"cannot read {resource.kind} {namespace}/{name}: {error}")
            return None

    async def _kopf_kinds(self) -> Iterable[Resource]:
        """Return the kopf peering kinds that the cluster serves.

        This is the first request, so an unreachable cluster gives one error, and not an error for
        each kind.
        """
        try:
            served = await self.client.request("GET", "/apis/kopf.dev/v1", timeout=15)
        except ApiError as error:
            if error.status in (403, 404):
                return ()
            raise
        names = {entry["name"] for entry in served.get("resources") or []}
        return [k for k in KOPF if k.plural in names and (k.namespaced or not self._namespace)]

    async def _visible_namespaces(self) -> list[str]:
        if self._namespace:
            return [self._namespace]
        for resource in (NAMESPACES, PROJECTS):
            try:
                listing = pages(self.client, Selection(resource, metadata_only=True))
                return [item["metadata"]["name"] async for items, _ in listing for item in items]
            except KubeError:
                continue
        own = self.client.config.namespace
        self.evidence.gap(
            f"cannot list namespaces, so only {own} was tried; choose another with -n"
        )
        return [own]

    async def _confirm_disagreements(self) -> None:
        """Read again the objects of one name whose holders differ.

        The lists are from different moments, so a takeover between two lists would look like a
        split.
        """
        resources = {resource.plural: resource for resource in (LEASES, CONFIGMAPS, ENDPOINTS)}
        holders: dict[tuple[str | None, str], set[str | None]] = {}
        locks = [lock for lock in self.evidence.locks if lock.kind in resources]
        for lock in locks:
            holders.setdefault((lock.namespace, lock.name), set()).add(lock.holder)
        doubtful = [
            lock
            for lock in locks
            if len(holders[lock.namespace, lock.name]) > 1
            and lock.source.time - (lock.renewed or 0) <= (lock.duration or 0) + 1
        ]

        async def again(lock: Lock) -> None:
            if obj := await self._get(resources[lock.kind], lock.namespace, lock.name):
                absorb(self.evidence, obj, self._source(resources[lock.kind]))

        await _each(doubtful, again)

    async def _check_namespace(self) -> None:
        if self._namespace and not self.evidence.locks:
            try:
                await self.client.request("GET", NAMESPACES.path(name=self._namespace))
            except ApiError as error:
                if error.status == 404:
                    raise TenureError(
                        f"there is no namespace {self._namespace}; check -n"
                    ) from None


async def _each(items: list[T], job: Callable[[T], Awaitable[None]]) -> None:
    for start in range(0, len(items), AT_ONCE):
        await asyncio.gather(*map(job, items[start : start + AT_ONCE]))


def _forbidden(error: KubeError | None) -> bool:
    return isinstance(error, ApiError) and error.status == 403


def describe_failure(error: KubeError, right: str) -> str:
    return f"forbidden; ask for the right to {right}" if _forbidden(error) else str(error)
