"""The manager's namespace, its ServiceAccount, and that account's rights and priority."""

from collections.abc import Sequence
from dataclasses import dataclass

from tenure.election.core.layout import bucket_name
from tenure.kube.resources import Object
from tenure.kube.rights import rule
from tenure.manifests.objects import manifest

OWN_NAMESPACE = "tenure-system"
SYSTEM_NAMESPACES = ("default", "kube-system", "kube-public", "kube-node-lease")
RBAC = "rbac.authorization.k8s.io"
LEASES = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"]}
ELECTING = LEASES | {"verbs": ["get", "create", "update"]}


@dataclass(frozen=True)
class Grant:
    """Verbs on one resource, or on some of its objects, in a namespace or else in all of them."""

    namespace: str | None
    group: str
    resource: str
    verbs: tuple[str, ...]
    names: tuple[str, ...] = ()


def namespace_object(namespace: str, *, asked: bool) -> list[Object]:
    """Return the Namespace to create, if it is Tenure's own or was `asked` for.

    Any other may hold other people's pods. Applying it would drop its labels, deleting the output
    would delete it, and Pod Security could refuse those pods.
    """
    if namespace in SYSTEM_NAMESPACES or not (asked or namespace == OWN_NAMESPACE):
        return []
    metadata: Object = {"name": namespace}
    if namespace == OWN_NAMESPACE:
        modes = ("enforce", "warn", "audit")
        metadata["labels"] = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in modes}
        # OpenShift's default selector, where there is one, keeps pods off the masters.
        metadata["annotations"] = {"openshift.io/node-selector": ""}
    return [{"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}]


def to_elect(namespace: str, lock: str) -> list[Grant]:
    return [
        Grant(
            namespace,
            "coordination.k8s.io",
            "leases",
            ("get", "watch", "create", "update"),
            (lock,),
        ),
        # Before each term, a replica looks for a second installation in another namespace.
        Grant(None, "coordination.k8s.io", "leases", ("list",), (lock,)),
        Grant(namespace, "", "events", ("create",)),
        # A replica learns the address of each API server from this EndpointSlice of `default`.
        # A Role there would be moved by kustomize.
        Grant(None, "discovery.k8s.io", "endpointslices", ("get",), ("kubernetes",)),
    ]


def to_share(namespace: str, app: str, home: str, lock: str, shards: int) -> list[Object]:
    """The rights to the buckets' Leases in `home`.

    Each layout has a Role of its own, so that the manifests of the next one leave the rights of
    the replicas that still work.
    """
    if shards == 1:
        return []
    names = tuple(bucket_name(lock, index) for index in range(shards))
    grants = [
        Grant(home, "coordination.k8s.io", "leases", ("get", "create", "update"), names),
        # One watch for all of them, which RBAC cannot limit to several names.
        Grant(home, "coordination.k8s.io", "leases", ("watch",)),
    ]
    return bound_role(namespace, app, home, f"{app}:{namespace}:{shards}-shards", grants)


def rights(namespace: str, app: str, grants: Sequence[Grant]) -> list[Object]:
    """Return the ServiceAccount `app`, and a role with a binding for each place of the grants."""
    objects = [manifest(app, "v1", "ServiceAccount", namespace)]
    places = dict.fromkeys(grant.namespace for grant in grants if grant.namespace)
    # The ClusterRole is printed even when empty, so that applying it withdraws dropped rights.
    for place in (*places, None):
        name = app if place == namespace else f"{app}:{namespace}"
        here = [grant for grant in grants if grant.namespace == place]
        objects += bound_role(namespace, app, place, name, here)
    return objects


def bound_role(
    namespace: str, app: str, place: str | None, name: str, grants: Sequence[Grant]
) -> list[Object]:
    kind, version = "Role" if place else "ClusterRole", f"{RBAC}/v1"
    role = {"apiGroup": RBAC, "kind": kind, "name": name}
    subjects = [{"kind": "ServiceAccount", "name": app, "namespace": namespace}]
    return [
        manifest(app, version, kind, place, name, rules=_rules(grants)),
        manifest(app, version, f"{kind}Binding", place, name, roleRef=role, subjects=subjects),
    ]


def _rules(grants: Sequence[Grant]) -> list[Object]:
    """Return one rule for all the resources of a group that have the same verbs and names."""
    verbs: dict[tuple[str, str, tuple[str, ...]], dict[str, None]] = {}
    for grant in grants:
        verbs.setdefault((grant.group, grant.resource, grant.names), {}).update(
            dict.fromkeys(grant.verbs)
        )
    rules: dict[object, Object] = {}
    for (group, resource, names), granted in verbs.items():
        named = {"resourceNames": list(names)} if names else {}
        empty = rule(group, [], " ".join(granted)) | named
        rules.setdefault((group, names, frozenset(granted)), empty)["resources"].append(resource)
    return list(rules.values())


def priority(namespace: str, app: str, lock_namespace: str) -> Object:
    """A FlowSchema that keeps renewals from queuing behind the manager's own reconciles."""
    account = {"kind": "ServiceAccount", "serviceAccount": {"namespace": namespace, "name": app}}
    namesakes = LEASES | {"verbs": ["list"], "clusterScope": True}
    rules: list[Object] = [ELECTING | {"namespaces": [lock_namespace]}, namesakes]
    # After Kubernetes' own schemas for elections, and before those for service accounts.
    return _flow_schema(app, f"{app}.{namespace}", "leader-election", 250, account, rules)


def priority_if_moved(namespace: str, app: str) -> Object:
    """A FlowSchema that does the same once kustomize has moved the ServiceAccount.

    A schema cannot name an account without its namespace. So this one is for any account's Leases,
    and comes last before `service-accounts`, whose level `workload-low` has all the reconciles.
    """
    accounts = {"kind": "Group", "group": {"name": "system:serviceaccounts"}}
    rules = [ELECTING | {"namespaces": ["*"]}]
    return _flow_schema(app, f"{app}.{namespace}.moved", "workload-high", 8999, accounts, rules)


def _flow_schema(
    app: str, name: str, level: str, precedence: int, subject: Object, rules: Sequence[Object]
) -> Object:
    spec = {
        "priorityLevelConfiguration": {"name": level},
        "matchingPrecedence": precedence,
        "distinguisherMethod": {"type": "ByUser"},
        "rules": [{"subjects": [subject], "resourceRules": rules}],
    }
    return manifest(app, "flowcontrol.apiserver.k8s.io/v1", "FlowSchema", None, name, spec=spec)
