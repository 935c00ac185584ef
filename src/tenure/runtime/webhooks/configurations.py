"""The objects that tell the API server where a manager's webhooks are."""

from collections.abc import Callable, Sequence

from tenure.errors import TenureError
from tenure.kube.discovery import split_resource
from tenure.kube.resources import Object, Resource
from tenure.kube.selectors import label_selector
from tenure.manifests.objects import admission_policy, labels, manifest
from tenure.runtime.spec.declarations import Admission

GROUP = "admissionregistration.k8s.io"
VALIDATING, MUTATING = (
    Resource(GROUP, "v1", f"{kind.lower()}s", kind, namespaced=False)
    for kind in ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration")
)
CONVERT_PATH = "/convert"
OPERATIONS = ("CREATE", "UPDATE", "DELETE")
TIMEOUT = 10
# A right that only marks the pods' ServiceAccount, so that a rule can find their namespace.
SERVE, SERVED = "serve", ("tenure.dev", "webhooks")
# The subresources through which the spec of a built-in resource can be changed.
SIDE_DOORS = {
    ("", "pods"): ["ephemeralcontainers", "resize"],
    ("", "replicationcontrollers"): ["scale"],
    ("apps", "deployments"): ["scale"],
    ("apps", "replicasets"): ["scale"],
    ("apps", "statefulsets"): ["scale"],
}

# Given a webhook's path, it returns the `clientConfig`.
Address = Callable[[str], Object]


def service_name(app: str) -> str:
    """The name of the Service, and of the Secret with its certificate."""
    return f"{app}-webhook"


def configuration_name(app: str, namespace: str) -> str:
    return f"{app}.{namespace}"


def behind_service(app: str, namespace: str) -> Address:
    service = {"namespace": namespace, "name": service_name(app), "port": 443}
    return lambda path: {"service": service | {"path": path}}


def in_manifests(app: str, namespace: str) -> Address:
    """The null has `kubectl apply` remove the address that a run outside a pod has registered."""
    return lambda path: behind_service(app, namespace)(path) | {"url": None}


def check_operations(operations: Sequence[str]) -> tuple[str, ...]:
    if not operations or not set(operations) <= set(OPERATIONS):
        raise TenureError(f"give operations as a list of any of {', '.join(OPERATIONS)}")
    return tuple(operations)


def conversion(address: Address) -> Object:
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": address(CONVERT_PATH)}
    return {"strategy": "Webhook", "webhook": webhook}


def configurations(
    admissions: Sequence[Admission],
    app: str,
    home: str,
    watched: Sequence[str],
    address: Address,
) -> list[tuple[Resource, Object]]:
    """`home` is the lock's namespace, and `watched` is empty for all namespaces."""
    found = []
    for resource in (VALIDATING, MUTATING):
        chosen = [each for each in admissions if each.mutates == (resource is MUTATING)]
        if webhooks := [w for each in chosen for w in _webhooks(each, app, home, watched, address)]:
            name, version = configuration_name(app, home), resource.api_version
            found.append(
                (resource, manifest(app, version, resource.kind, None, name, webhooks=webhooks))
            )
    return found


def confinement(app: str, name: str) -> list[Object]:
    """A policy that keeps the pods, which must write their `caBundle`, from asking for more."""
    rule = {"apiGroups": [GROUP], "apiVersions": ["*"], "operations": ["UPDATE"]}
    rule |= {"resources": [VALIDATING.plural, MUTATING.plural], "resourceNames": [name]}
    account = f"^system:serviceaccount:[^:]+:{app}$"
    conditions = {"the-operator": f"request.userInfo.username.matches('{account}')"}
    validations = [
        {
            "expression": " == ".join(
                f"{each}.webhooks.map(hook, hook.?{field})" for each in ("object", "oldObject")
            ),
            "message": f"an operator may not change its webhooks' {field}; apply its manifests",
        }
        for field in ("rules", "namespaceSelector", "objectSelector", "matchConditions")
    ]
    return admission_policy(name, rule, conditions, validations=validations)


def is_custom(group: str) -> bool:
    return "." in group and not group.endswith(".k8s.io")


def subresources(admission: Admission) -> list[str]:
    """Those that the webhook must see too. Any custom resource may have a scale."""
    plural, group, _ = split_resource(admission.cache.resource)
    found = ["scale"] if is_custom(group) else SIDE_DOORS.get((group, plural), [])
    return found if "UPDATE" in admission.operations else []


def _webhooks(
    admission: Admission, app: str, home: str, watched: Sequence[str], address: Address
) -> list[Object]:
    plural, group, version = split_resource(admission.cache.resource)
    name, client_config = f"{admission.name}.{app}.tenure.dev", address(admission.path)
    common: Object = {
        "clientConfig": client_config,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": admission.failure_policy,
        "timeoutSeconds": TIMEOUT,
    }
    places = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": list(watched)}
    if not admission.has_schema:
        # While no replica serves, the cluster must still run, and be able to start a replica.
        places |= {} if watched else {"operator": "NotIn", "values": ["kube-system"]}
        namespace = client_config.get("service", {}).get("namespace")
        if own := _own_objects(f"{plural}.{group}".rstrip("."), app, home, namespace):
            common["matchConditions"] = [{"name": "not-the-operator", "expression": f"!({own})"}]
    # For a Namespace, this selector would look at the object itself.
    if places["values"] and (group, plural) != ("", "namespaces"):
        common["namespaceSelector"] = {"matchExpressions": [places]}

    def rules(resources: list[str]) -> Object:
        rule = {"apiGroups": [group], "apiVersions": [version or "*"], "resources": resources}
        return {"rules": [rule | {"operations": list(admission.operations)}]}

    resources = [plural, *(f"{plural}/{each}" for each in subresources(admission))]
    if not (selected := label_selector(admission.cache.labels)):
        return [{"name": name} | common | rules(resources)]
    # A Scale has no labels, so the replica itself must look at those of its object.
    scale = [each for each in resources if each.endswith("/scale")]
    labelled = rules([each for each in resources if each not in scale])
    labelled["objectSelector"] = {"matchExpressions": selected}
    webhooks = [{"name": name} | common | labelled]
    return webhooks + [{"name": f"scale.{name}"} | common | rules(scale)] * len(scale)


def _own_objects(resource: str, app: str, home: str, namespace: str | None) -> str:
    """In CEL, whether a request is about what a replica needs in order to start serving.

    `namespace` is that of the pods, if the manager runs in any. Anybody may set a label or choose a
    name, so those count only in the operator's own namespace. That is known by the rights of its
    ServiceAccount, since kustomize would not change a name in an expression.
    """
    ((key, value),) = labels(app).items()
    subject = "(object != null ? object : oldObject)"

    def within(place: str, condition: str) -> str:
        group, plural = SERVED
        here = (
            f"authorizer.serviceAccount(request.namespace, '{app}').group('{group}')"
            f".resource('{plural}').name('{configuration_name(app, home)}')"
            f".check('{SERVE}').allowed()"
            if place == namespace
            else f"request.namespace == '{place}'"
        )
        return f"(has(request.namespace) && request.namespace != '' && {condition} && {here})"

    def named(name: str) -> str:
        return f"has(request.name) && request.name == '{name}'"

    if resource == "secrets":
        # Helm must record a release before its pods are ready, and to roll back one that never is.
        release = f"has({subject}.type) && {subject}.type == 'helm.sh/release.v1'"
        releases = [within(namespace, release)] if namespace else []
        return " || ".join([within(home, named(service_name(app))), *releases])
    marks = f"{subject}.metadata.labels"
    conditions = {
        "pods": f"has({subject}.spec.serviceAccountName) "
        f"&& {subject}.spec.serviceAccountName == '{app}'",
        "deployments.apps": named(app),
        "serviceaccounts": named(app),
        "services": named(service_name(app)),
        "endpoints": named(service_name(app)),
    } | dict.fromkeys(
        ("replicasets.apps", "endpointslices.discovery.k8s.io"),
        f"has({marks}) && '{key}' in {marks} && {marks}['{key}'] == '{value}'",
    )
    return within(namespace, conditions[resource]) if namespace and resource in conditions else ""
