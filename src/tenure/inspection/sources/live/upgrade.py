"""Reading the facts that the doctor's upgrade rules need."""

from tenure.admin.namespaces.explain import SERVICES, SLICES, closed_webhooks, service_name
from tenure.admin.namespaces.orphans import scan
from tenure.inspection.evidence import Evidence, Gap, Source
from tenure.inspection.sources.live.cluster import Cluster, describe_failure
from tenure.inspection.sources.metrics.reader import MetricsReader
from tenure.inspection.sources.objects import absorb
from tenure.inspection.sources.old_apis import KINDS, minor_of
from tenure.inspection.sources.scopes import WEBHOOK_KINDS
from tenure.inspection.sources.workloads import WORKLOAD_KINDS, WORKLOADS
from tenure.kube.errors import KubeError
from tenure.kube.listwatch import Selection
from tenure.kube.resources import APISERVICES, CRDS, NAMESPACES
from tenure.kube.survey import Survey, survey

LARGEST_METRICS = 64 << 20
READ_ANYWAY = (
    "Lease",
    "Event",
    "EndpointSlice",
    "APIService",
    "CustomResourceDefinition",
    *WORKLOAD_KINDS,
)


async def read_upgrade_facts(cluster: Cluster, namespace: str | None) -> None:
    """Add upgrade obstacles to the evidence. With a namespace, skip the cluster-wide checks."""
    client, evidence = cluster.client, cluster.evidence
    try:
        served = await survey(client)
        if evidence.scope.upgrade:
            await _read_version_facts(cluster, served, namespace)
        for resource in {each.resource for each in served.served} & set(WORKLOADS):
            await cluster.collect(
                Selection(resource, namespace, page_size=100), hides_elections=False
            )
        if namespace:
            found = await client.request("GET", NAMESPACES.path(name=namespace))
            absorb(evidence, found, Source("cluster namespaces", read_at=client.server_time()))
            return
        # A CRD's schema can be a megabyte, so pages of CRDs are small.
        for selection in (
            Selection(NAMESPACES),
            Selection(APISERVICES),
            Selection(CRDS, page_size=20),
        ):
            await cluster.collect(selection, hides_elections=True)
        scanned = await scan(client, served)
    except KubeError as error:
        evidence.gap(f"cannot check namespaces: {error}", hides_elections=not namespace)
    else:
        evidence.orphans += scanned.orphans
        evidence.gaps += map(Gap, scanned.gaps)


async def _read_version_facts(cluster: Cluster, served: Survey, namespace: str | None) -> None:
    client, evidence = cluster.client, cluster.evidence
    if minor := minor_of((await client.request("GET", "/version")).get("gitVersion")):
        evidence.release = minor, "the API server"
    try:
        # This comes first, or it could show the requests below.
        text = await client.read_bytes("/metrics", {}, 30, LARGEST_METRICS)
        reader = MetricsReader(found := Evidence(), Source("the API server's metrics"))
        reader.feed(text.decode(errors="replace"))
        reader.close()
        evidence.old_apis += found.old_apis
    except KubeError as error:
        cause = describe_failure(error, "get /metrics")
        evidence.gap(f"cannot see which deprecated APIs are requested: {cause}")
    whole = ("PodDisruptionBudget", "APIRequestCount", *WEBHOOK_KINDS)
    # Of these, only the writers matter.
    written = KINDS - {*whole, *READ_ANYWAY}
    for resource in (each.resource for each in served.served if "list" in each.verbs):
        if resource.kind in (*whole, *written) and (resource.namespaced or not namespace):
            selection = Selection(resource, namespace, metadata_only=resource.kind in written)
            await cluster.collect(selection, hides_elections=True)
    hooks = closed_webhooks([obj for _, obj in evidence.objects if obj["kind"] in WEBHOOK_KINDS])
    for home in {service_name(hook["clientConfig"]).partition("/")[0] for _, hook in hooks} - {""}:
        for resource in (SERVICES, SLICES):
            await cluster.collect(Selection(resource, home), hides_elections=True)
