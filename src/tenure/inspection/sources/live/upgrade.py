"""Reading the facts that the doctor's upgrade rules need."""

from tenure.admin.namespaces.orphans import scan
from tenure.inspection.evidence import Gap, Source
from tenure.inspection.sources.live.cluster import Cluster
from tenure.inspection.sources.objects import absorb
from tenure.inspection.sources.workloads import WORKLOADS
from tenure.kube.errors import KubeError
from tenure.kube.listwatch import Selection
from tenure.kube.resources import APISERVICES, CRDS, NAMESPACES
from tenure.kube.survey import survey


async def read_upgrade_facts(cluster: Cluster, namespace: str | None) -> None:
    """Add upgrade obstacles to the evidence. With a namespace, skip the cluster-wide checks."""
    client, evidence = cluster.client, cluster.evidence
    try:
        served = await survey(client)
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
