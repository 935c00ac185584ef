"""The manager's namespace, its ServiceAccount, and that account's rights and priority."""

from collections.abc import Sequence

from tenure.kube.resources import Object
from tenure.kube.rights import rule
from tenure.manifests.objects import manifest

OWN_NAMESPACE = "tenure-system"
SYSTEM_NAMESPACES = ("default", "kube-system", "kube-public", "kube-node-lease")
RBAC = "rbac.authorization.k8s.io"
EVENTS = rule("", ["events"], "create")
LEASES = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"]}
# A replica learns the address of each API server from this EndpointSlice.
API_SERVERS = {
    "apiGroups": ["discovery.k8s.io"],
    "resources": ["endpointslices"],
    "resourceNames": ["kubernetes"],
    "verbs": ["get"],
}


def namespace_object(namespace: str) -> list[Object]:
    """Return the Namespace to create, unless it is one of Kubernetes' own.

    Only Tenure's own namespace enforces Pod Security. Any other may hold other people's pods, which
    the policy could refuse.
    """
    if namespace in SYSTEM_NAMESPACES:
        return []
    metadata: Object = {"name": namespace}
    if namespace == OWN_NAMESPACE:
        modes = ("enforce", "warn", "audit")
        metadata["labels"] = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in modes}
        # OpenShift's default selector, where there is one, keeps pods off the masters.
        metadata["annotations"] = {"openshift.io/node-selector": ""}
    return [{"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}]


def rights(namespace: str, rules: Sequence[Object], app: str = "manager") -> list[Object]:
    """Return the ServiceAccount `app`, which may hold the Lease `app` and has `rules` cluster-wide.

    Controllers record events wherever their objects are, so any rules bring that right too.
    """
    lease = LEASES | {"resourceNames": [app], "verbs": ["get", "watch", "create", "update"]}
    subjects = [{"kind": "ServiceAccount", "name": app, "namespace": namespace}]

    def grant(kind: str, where: str | None, name: str, granted: list[Object]) -> list[Object]:
        role = {"apiGroup": RBAC, "kind": kind, "name": name}
        binding: Object = {"roleRef": role, "subjects": subjects}
        return [
            manifest(app, f"{RBAC}/v1", kind, where, name, rules=granted),
            manifest(app, f"{RBAC}/v1", f"{kind}Binding", where, name, **binding),
        ]

    return [
        manifest(app, "v1", "ServiceAccount", namespace),
        *grant("Role", namespace, app, [lease, EVENTS]),
        *grant("Role", "default", f"{app}:{namespace}", [API_SERVERS]),
        # Printed even when empty, so that applying the role withdraws a dropped controller's
        # rights.
        *grant("ClusterRole", None, f"{app}:{namespace}", [*rules, EVENTS] if rules else []),
    ]


def priority(namespace: str, app: str) -> Object:
    """A FlowSchema that keeps renewals from queuing behind the manager's own reconciles."""
    account = {"kind": "ServiceAccount", "serviceAccount": {"namespace": namespace, "name": app}}
    leases = LEASES | {"verbs": ["get", "create", "update"], "namespaces": [namespace]}
    spec = {
        "priorityLevelConfiguration": {"name": "leader-election"},
        # After Kubernetes' own schemas for elections, and before those for service accounts.
        "matchingPrecedence": 250,
        "distinguisherMethod": {"type": "ByUser"},
        "rules": [{"subjects": [account], "resourceRules": [leases]}],
    }
    version = "flowcontrol.apiserver.k8s.io/v1"
    return manifest(app, version, "FlowSchema", None, f"{app}.{namespace}", spec=spec)
