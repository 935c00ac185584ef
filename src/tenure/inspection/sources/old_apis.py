"""The API versions that Kubernetes has removed, and the signs that one of them is in use."""

import re
from collections.abc import Iterator, Mapping

from tenure.inspection.evidence import OldApi, Source
from tenure.kube.objects import annotations_of, key_of
from tenure.kube.resources import Object, plural_of

# This table has the beta versions up to this minor release. Of others, the cluster itself tells.
KNOWN_UNTIL = 38
METRIC = "apiserver_requested_deprecated_apis"
_FLOW = "FlowSchema PriorityLevelConfiguration"
_REMOVALS = [
    (16, "extensions/v1beta1", "DaemonSet Deployment NetworkPolicy PodSecurityPolicy ReplicaSet"),
    (16, "apps/v1beta1", "Deployment StatefulSet"),
    (16, "apps/v1beta2", "DaemonSet Deployment ReplicaSet StatefulSet"),
    (22, "admissionregistration.k8s.io/v1beta1", "MutatingWebhookConfiguration"),
    (22, "admissionregistration.k8s.io/v1beta1", "ValidatingWebhookConfiguration"),
    (22, "apiextensions.k8s.io/v1beta1", "CustomResourceDefinition"),
    (22, "apiregistration.k8s.io/v1beta1", "APIService"),
    (22, "certificates.k8s.io/v1beta1", "CertificateSigningRequest"),
    (22, "coordination.k8s.io/v1beta1", "Lease"),
    (22, "extensions/v1beta1", "Ingress"),
    (22, "networking.k8s.io/v1beta1", "Ingress IngressClass"),
    (22, "rbac.authorization.k8s.io/v1beta1", "ClusterRole ClusterRoleBinding Role RoleBinding"),
    (22, "scheduling.k8s.io/v1beta1", "PriorityClass"),
    (22, "storage.k8s.io/v1beta1", "CSIDriver CSINode StorageClass VolumeAttachment"),
    (25, "autoscaling/v2beta1", "HorizontalPodAutoscaler"),
    (25, "batch/v1beta1", "CronJob"),
    (25, "discovery.k8s.io/v1beta1", "EndpointSlice"),
    (25, "events.k8s.io/v1beta1", "Event"),
    (25, "node.k8s.io/v1beta1", "RuntimeClass"),
    (25, "policy/v1beta1", "PodDisruptionBudget PodSecurityPolicy"),
    (26, "autoscaling/v2beta2", "HorizontalPodAutoscaler"),
    (26, "flowcontrol.apiserver.k8s.io/v1beta1", _FLOW),
    (27, "storage.k8s.io/v1beta1", "CSIStorageCapacity"),
    (29, "flowcontrol.apiserver.k8s.io/v1beta2", _FLOW),
    (32, "flowcontrol.apiserver.k8s.io/v1beta3", _FLOW),
    (33, "authentication.k8s.io/v1beta1", "SelfSubjectReview"),
    (34, "admissionregistration.k8s.io/v1beta1", "ValidatingAdmissionPolicy"),
    (34, "admissionregistration.k8s.io/v1beta1", "ValidatingAdmissionPolicyBinding"),
    (37, "networking.k8s.io/v1beta1", "IPAddress ServiceCIDR"),
    (37, "storage.k8s.io/v1beta1", "VolumeAttributesClass"),
    (
        38,
        "resource.k8s.io/v1beta1",
        "DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice",
    ),
]
REMOVED = {(api, kind): minor for minor, api, kinds in _REMOVALS for kind in kinds.split()}
KINDS = frozenset(kind for _, kind in REMOVED)
# The control plane moves to the new version with its own upgrade.
CONTROL_PLANE = re.compile(
    r"kube-(?:apiserver|controller-manager|scheduler)|api-priority-and|system:(?:apiserver|kube-)"
    r"|cluster-policy-controller"
    r"|system:serviceaccount:kube-system:(?:generic-garbage-collector|\w+-controller$)"
)
APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def minor_of(version: object) -> int | None:
    found = re.match(r"v?1\.(\d{1,3})(?!\d)", str(version))
    return int(found[1]) if found else None


def old_apis_of(obj: Object, source: Source) -> Iterator[OldApi]:
    """A stored object comes in the version that was asked for, so only its writers tell."""
    kind, metadata = str(obj.get("kind")), obj.get("metadata") or {}
    if kind == "APIRequestCount":
        yield from _counted(obj, source)
    writers = {
        each.get("manager"): each.get("apiVersion") for each in metadata.get("managedFields") or []
    }
    if applied := re.search(r'"apiVersion": ?"([^"]+)"', str(annotations_of(obj).get(APPLIED))):
        writers["kubectl apply"] = applied[1]
    if not (metadata.get("uid") or metadata.get("resourceVersion")):
        writers["its manifest"] = obj.get("apiVersion")
    for writer, api in writers.items():
        if (minor := REMOVED.get((api, kind))) and not CONTROL_PLANE.match(str(writer)):
            yield OldApi(
                source, api, plural_of(kind), minor, f"{key_of(obj)} was last written by {writer}"
            )


def _counted(obj: Object, source: Source) -> Iterator[OldApi]:
    """OpenShift counts each API's requests by user, under the name `resource.version.group`."""
    status = obj.get("status") or {}
    resource, version, group = [*str(obj["metadata"]["name"]).split(".", 2), "", ""][:3]
    hours = [status.get("currentHour") or {}, *(status.get("last24h") or [])]
    nodes = (node for hour in hours for node in hour.get("byNode") or [])
    users = {
        str(user.get("username"))
        for node in nodes
        for user in node.get("byUser") or []
        if not CONTROL_PLANE.match(str(user.get("userAgent")))
    }
    if minor := minor_of(status.get("removedInRelease")):
        for user in sorted(user for user in users if not CONTROL_PLANE.match(user)):
            yield OldApi(
                source, f"{group}/{version}".lstrip("/"), resource, minor, f"{user} requests it"
            )


def requested(labels: Mapping[str, str], source: Source) -> Iterator[OldApi]:
    """Read a sample of the API server's metric."""
    if minor := minor_of(labels.get("removed_release")):
        api = f"{labels.get('group', '')}/{labels.get('version', '')}".lstrip("/")
        user = "a client has requested it since this API server started"
        yield OldApi(source, api, labels.get("resource", ""), minor, user)
