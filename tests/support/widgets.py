"""A custom resource for the runtime's tests. Each test has a group of its own."""

from support import api
from support.waiting import succeeds, until


def install_crd(sandbox, group):
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"widgets.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"plural": "widgets", "kind": "Widget"},
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        },
    }
    crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    if not succeeds(api.request, sandbox, "GET", f"{crds}/widgets.{group}"):
        api.request(sandbox, "POST", crds, crd)
    until(lambda: succeeds(api.request, sandbox, "GET", f"/apis/{group}/v1/widgets"))
    # Clients find a kind through discovery, which learns of it separately.
    until(lambda: succeeds(api.request, sandbox, "GET", f"/apis/{group}/v1"))


def widget(group, name, **spec):
    return {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": name}, "spec": spec}
