"""What a file's path shows about the file, in must-gather, a dump or a node's log folder."""

import re

NAME = r"[a-z0-9][a-z0-9.-]*"
POD_LOGS = [
    re.compile(pattern)
    for pattern in (
        rf"/namespaces/{NAME}/pods/(?P<pod>{NAME})/(?:[^/]+/)+logs/.+\.log[^/]*$",
        rf"/{NAME}_(?P<pod>{NAME})_[0-9a-f-]+/[^/]+/\d+\.log[^/]*$",
        rf"/(?P<pod>{NAME})_{NAME}_{NAME}-[0-9a-f]{{64}}\.log$",
    )
]
DUMPED_LOG = re.compile(rf"/(?P<ns>{NAME})/(?P<pod>{NAME})/logs\.txt$")
DUMPED_PODS = re.compile(rf"/(?P<ns>{NAME})/pods\.(?:json|yaml)$")
GATHERED_PODS = re.compile(rf"/namespaces/(?P<ns>{NAME})/core/pods\.yaml$")
GATHERED_POD = re.compile(rf"/namespaces/(?P<ns>{NAME})/pods/(?P<pod>{NAME})/(?P=pod)\.yaml$")
GATHERED_RESOURCE = re.compile(
    r"/(?:namespaces/[^/]+|cluster-scoped-resources)/(?:core|apps|batch|policy|[^/]+\.[^/]+)"
    r"/(?P<resource>[a-z0-9]+)(?:/[^/]+)?\.yaml$"
)
RESOURCES = re.compile(r"leases|configmaps|endpoints|events|pods|nodes|(cluster)?kopfpeerings")
IRRELEVANT = re.compile(
    r"/(?:\.git|__MACOSX|audit_logs)/|/\._[^/]*$|\.(?:png|jpe?g|gif|pdf|db|pcap|pprof|html|js)$"
)


def may_matter(path: str) -> bool:
    """Whether a file in a folder or an archive is worth opening."""
    if gathered := GATHERED_RESOURCE.search(path):
        return bool(RESOURCES.fullmatch(gathered["resource"])) and "/._" not in path
    return not IRRELEVANT.search(path)


def pod_of_log(path: str, dumped: set[str]) -> str | None:
    """Return the pod whose log is at `path`. `dumped` holds the namespaces of a dump."""
    # logs.txt is a common name, so it counts only in a namespace that a dump has listed.
    if (found := DUMPED_LOG.search(path)) and found["ns"] in dumped:
        return found["pod"]
    found = next(filter(None, (pattern.search(path) for pattern in POD_LOGS)), None)
    return found["pod"] if found else None


def shorten(name: str) -> str:
    """Leave out the folders that must-gather names after a number and an image digest."""
    return re.sub(r"(?<=[:/])(?:must-gather\.local\.\d+/)?[^/:]*sha256-[0-9a-f]+/", ".../", name)
