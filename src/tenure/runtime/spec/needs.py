"""The rights that follow from what a manager has declared."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tenure.errors import TenureError
from tenure.kube.discovery import split_resource
from tenure.manifests.access import Grant

VERBS = {"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection", "*"}
VERBS |= {"bind", "escalate", "impersonate", "use", "approve", "sign"}
SUBRESOURCE = re.compile(r"(.+)/((?!v\d)[a-z]+)")
# Manifests are printed without a cluster to ask. A `*` stands for every resource of its group.
CLUSTER_SCOPED = {
    "": {"namespaces", "nodes", "persistentvolumes"},
    "admissionregistration.k8s.io": {"*"},
    "apiextensions.k8s.io": {"*"},
    "apiregistration.k8s.io": {"*"},
    "authentication.k8s.io": {"*"},
    "authorization.k8s.io": {"subjectaccessreviews"},
    "certificates.k8s.io": {"certificatesigningrequests", "clustertrustbundles", "signers"},
    "config.openshift.io": {"*"},
    "flowcontrol.apiserver.k8s.io": {"*"},
    "networking.k8s.io": {"ingressclasses", "ipaddresses", "servicecidrs"},
    "node.k8s.io": {"*"},
    "rbac.authorization.k8s.io": {"clusterroles", "clusterrolebindings"},
    "resource.k8s.io": {"deviceclasses", "resourceslices"},
    "scheduling.k8s.io": {"priorityclasses"},
    "security.openshift.io": {"securitycontextconstraints"},
    "storage.k8s.io": {"storageclasses", "csidrivers", "csinodes", "volumeattachments"},
}


@dataclass(frozen=True)
class Need:
    """Verbs on a resource. Without a `namespace`, they are needed wherever the manager watches."""

    group: str
    plural: str
    subresource: str
    verbs: tuple[str, ...]
    names: tuple[str, ...] = ()
    # A `*` is the whole cluster.
    namespace: str | None = None

    @classmethod
    def parse(
        cls, resource: str, verbs: str, names: Sequence[str] = (), namespace: str | None = None
    ) -> "Need":
        """Read `PLURAL[.GROUP][/VERSION][/SUBRESOURCE]`, and verbs with spaces between them."""
        below = SUBRESOURCE.fullmatch(resource)
        plural, group, _ = split_resource(below[1] if below else resource)
        words = tuple(verbs.replace(",", " ").split())
        if not words or not VERBS.issuperset(words):
            raise TenureError(
                f"{verbs!r} are not verbs for {resource}; choose from get, list, watch, create, "
                "update, patch and delete"
            )
        return cls(group, plural, below[2] if below else "", words, tuple(names), namespace)


def grants(needs: Sequence[Need], watched: Sequence[str], global_crds: set[str]) -> Iterator[Grant]:
    """Place each need in a namespace, or in the whole cluster."""
    for need in needs:
        cluster_scoped = f"{need.plural}.{need.group}" in global_crds or CLUSTER_SCOPED.get(
            need.group, set()
        ) & {need.plural, "*"}
        places: Sequence[str | None] = [need.namespace] if need.namespace else watched or [None]
        if cluster_scoped or need.namespace == "*":
            places = [None]
        resource = "/".join(filter(None, [need.plural, need.subresource]))
        for place in places:
            yield Grant(place, need.group, resource, need.verbs, need.names)
