"""The objects that tell the API server where a manager's webhooks are."""

from collections.abc import Callable, Sequence

from tenure.errors import TenureError
from tenure.kube.discovery import split_resource
from tenure.kube.resources import Object, Resource
from tenure.kube.selectors import label_selector
from tenure.manifests.objects import labels, manifest
from tenure.runtime.spec.declarations import Admission

GROUP = "admissionregistration.k8s.io"
VALIDATING, MUTATING = (
    Resource(GROUP, "v1", f"{kind.lower()}s", kind, namespaced=False)
    for kind in ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration")
)
CONVERT_PATH = "/convert"
OPERATIONS = ("CREATE", "UPDATE", "DELETE")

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
        if webhooks := [_webhook(each, app, watched, address) for each in chosen]:
            name, version = configuration_name(app, home), resource.api_version
            found.append(
                (resource, manifest(app, version, resource.kind, None, name, webhooks=webhooks))
            )
    return found


def _webhook(admission: Admission, app: str, watched: Sequence[str], address: Address) -> Object:
    plural, group, version = split_resource(admission.cache.resource)
    rule = {"apiGroups": [group], "apiVersions": [version or "*"], "resources": [plural]}
    webhook: Object = {
        "name": f"{admission.name}.{app}.tenure.dev",
        "clientConfig": address(admission.path),
        "rules": [rule | {"operations": list(admission.operations)}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        "timeoutSeconds": 10,
    }
    selected = label_selector(admission.cache.labels)
    places = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": list(watched)}
    if not admission.has_schema:
        # While no replica serves, the cluster must still run, and be able to start a replica.
        ((key, value),) = labels(app).items()
        selected.append({"key": key, "operator": "NotIn", "values": [value]})
        places |= {} if watched else {"operator": "NotIn", "values": ["kube-system"]}
    # For a Namespace, this selector would look at the object itself.
    if places["values"] and admission.cache.resource.partition("/")[0] != "namespaces":
        webhook["namespaceSelector"] = {"matchExpressions": [places]}
    if selected:
        webhook["objectSelector"] = {"matchExpressions": selected}
    return webhook
