"""What the peers compete for: a Lease, or kopf's peering object."""

import json
from datetime import datetime
from pathlib import Path

from tenure.kube.client import Client
from tenure.kube.config import load_config
from tenure.kube.resources import LEASES, Object
from tenure.sandbox import Sandbox

NAMESPACE = "default"


class Lease:
    def path(self, name: str) -> str:
        return LEASES.path(NAMESPACE, name)

    async def prepare(self, kubeconfig: Path, name: str) -> None:
        """The first candidate creates a Lease."""

    def expiry(self, lock: Object) -> float:
        """The time of day at which the leader's claim ends, unless it is renewed."""
        spec = lock["spec"]
        return datetime.fromisoformat(spec["renewTime"]).timestamp() + spec["leaseDurationSeconds"]


class Peering:
    COLLECTION = f"/apis/kopf.dev/v1/namespaces/{NAMESPACE}/kopfpeerings"

    def path(self, name: str) -> str:
        return f"{self.COLLECTION}/{name}"

    async def prepare(self, kubeconfig: Path, name: str) -> None:
        """Create the peering, and the ConfigMap that the leader runs a daemon for."""
        named = {"metadata": {"name": name}}
        peering = named | {"apiVersion": "kopf.dev/v1", "kind": "KopfPeering"}
        async with Client(load_config(kubeconfig)) as client:
            await client.request("POST", self.COLLECTION, body=peering)
            await client.request("POST", f"/api/v1/namespaces/{NAMESPACE}/configmaps", body=named)

    def expiry(self, lock: Object) -> float:
        leader = max(lock["status"].values(), key=lambda peer: peer["priority"])
        return datetime.fromisoformat(leader["lastseen"]).timestamp() + leader["lifetime"]


def define_peerings(sandbox: Sandbox) -> None:
    name = "kopfpeerings.kopf.dev"
    status = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"status": status}}}
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": name},
        "spec": {
            "group": "kopf.dev",
            "scope": "Namespaced",
            "names": {"kind": "KopfPeering", "plural": "kopfpeerings"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
    sandbox.kubectl("create", "-f", "-", input=json.dumps(crd))
    sandbox.kubectl("wait", "--for=condition=Established", "crd", name)
