"""What a file's path shows about the file, in a bundle, a dump or a node's log folder."""

import re

from tenure.inspection.evidence import Scope
from tenure.inspection.sources import scopes

NAME = r"[a-z0-9][a-z0-9.-]*"
POD_LOGS = [
    re.compile(pattern)
    for pattern in (
        rf"/namespaces/{NAME}/pods/(?P<pod>{NAME})/(?:[^/]+/)+logs/.+\.log[^/]*$",
        rf"/{NAME}_(?P<pod>{NAME})_[0-9a-f-]+/[^/]+/\d+\.log[^/]*$",
        rf"/(?P<pod>{NAME})_{NAME}_{NAME}-[0-9a-f]{{64}}\.log$",
        rf"/cluster-resources/pods/logs/{NAME}/(?P<pod>{NAME})/[^/]+\.log$",
        rf"/config/pod/{NAME}/logs/(?P<pod>{NAME})/[^/]+\.log$",
    )
]
DUMPED_LOG = re.compile(rf"/(?P<ns>{NAME})/(?P<pod>{NAME})/logs\.txt$")
DUMPED_PODS = re.compile(rf"/(?P<ns>{NAME})/pods\.(?:json|yaml)$")
GATHERED_PODS = re.compile(rf"/namespaces/(?P<ns>{NAME})/core/pods\.yaml$")
# A troubleshoot.sh bundle has a list for each namespace, whose objects may lack their kind.
BUNDLED_LIST = re.compile(rf"/cluster-resources/(?P<resource>[a-z-]+)(?:/(?P<ns>{NAME}))?\.json$")
BUNDLED_CUSTOM = re.compile(r"/cluster-resources/custom-resources/(?P<resource>[a-z0-9]+)\.")
BUNDLED_KINDS = {
    "pods": "Pod",
    "nodes": "Node",
    "events": "Event",
    "leases": "Lease",
    "configmaps": "ConfigMap",
    "endpoints": "Endpoints",
    "namespaces": "Namespace",
    "services": "Service",
    "pod-disruption-budgets": "PodDisruptionBudget",
}
# An OpenShift Insights archive has a file for each object, and leaves out its kind.
INSIGHTS = re.compile(rf"/config/(?P<resource>[a-z]+)(?:/{NAME}){{0,2}}\.json$")
INSIGHTS_KINDS = {"pod": "Pod", "node": "Node", "pdbs": "PodDisruptionBudget"}
INSIGHTS_KINDS |= {"version": "ClusterVersion", "infrastructure": "Infrastructure"}
GATHERED_POD = re.compile(rf"/namespaces/(?P<ns>{NAME})/pods/(?P<pod>{NAME})/(?P=pod)\.yaml$")
GATHERED_RESOURCE = re.compile(
    r"/(?:namespaces/[^/]+|cluster-scoped-resources)/(?:core|apps|batch|policy|[^/]+\.[^/]+)"
    r"/(?P<resource>[a-z0-9]+)(?:/[^/]+)?\.yaml$"
)
IRRELEVANT = re.compile(
    r"/(?:\.git|__MACOSX|audit_logs)/|/\._[^/]*$|\.(?:png|jpe?g|gif|pdf|db|pcap|pprof|html|js)$"
)


def may_matter(path: str, scope: Scope) -> bool:
    """Whether a file in a folder or an archive is worth opening."""
    if found := GATHERED_RESOURCE.search(path) or BUNDLED_CUSTOM.search(path):
        explained = scope.namespace and re.search(rf"/{scope.namespace}[/.]", path)
        return bool(explained or found["resource"] in scopes.resources(scope)) and "/._" not in path
    if scope.namespace and pod_of_log(path, set()):
        return False
    return not IRRELEVANT.search(path)


def pod_of_log(path: str, dumped: set[str]) -> str | None:
    """Return the pod whose log is at `path`. `dumped` holds the namespaces of a dump."""
    # logs.txt is a common name, so it counts only in a namespace that a dump has listed.
    if (found := DUMPED_LOG.search(path)) and found["ns"] in dumped:
        return found["pod"]
    found = next(filter(None, (pattern.search(path) for pattern in POD_LOGS)), None)
    return found["pod"] if found else None


def is_in_a_bundle(path: str) -> bool:
    return bool(re.search(r"/(?:cluster-(?:scoped-)?resources|namespaces|config/pod)/", path))


def kind_at(path: str) -> str | None:
    if found := INSIGHTS.search(path):
        return INSIGHTS_KINDS.get(found["resource"])
    found = BUNDLED_LIST.search(path)
    return BUNDLED_KINDS.get(found["resource"]) if found else None


def shorten(name: str) -> str:
    """Leave out the folders that must-gather names after a number and an image digest."""
    return re.sub(r"(?<=[:/])(?:must-gather\.local\.\d+/)?[^/:]*sha256-[0-9a-f]+/", ".../", name)
