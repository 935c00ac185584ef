"""A tenant's view of the catalog, for tests."""

import asyncio
import base64
import json
import threading
from contextlib import suppress

from support.waiting import until
from tenure import ApiError
from tenure.catalog.api.kinds import BINDINGS, CLUSTER, INSTANCES
from tenure.kube.client import MERGE_PATCH, Client
from tenure.kube.config import load_config
from tenure.kube.resources import Resource

SECRETS = Resource("", "v1", "secrets", "Secret")


class Api:
    """The sandbox's API as its admin, from synchronous code. Much cheaper to poll than kubectl."""

    def __init__(self, kubeconfig):
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

        async def connect():
            return Client(load_config(kubeconfig))

        self._client = self._run(connect())

    def request(self, method, path, **options):
        return self._run(self._client.request(method, path, **options))

    def close(self):
        self._run(self._client.close())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _run(self, job):
        return asyncio.run_coroutine_threadsafe(job, self._loop).result()


class Tenant:
    def __init__(self, api, namespace):
        self.api, self.namespace = api, namespace

    def create(self, resource, name, **fields):
        body = {
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {"name": name},
        }
        return self.api.request("POST", resource.path(self.namespace), body=body | fields)

    def get(self, resource, name):
        try:
            return self.api.request("GET", resource.path(self.namespace, name))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def list(self, resource):
        return self.api.request("GET", resource.path(self.namespace))["items"]

    def edit(self, resource, name, **spec):
        return self.patch(resource, name, {"spec": spec})

    def patch(self, resource, name, body, subresource=None):
        path = resource.path(self.namespace, name, subresource)
        return self.api.request("PATCH", path, body=body, content_type=MERGE_PATCH)

    def says(self, resource, name, text, kind="Ready"):
        """Wait until a condition's message has this text."""

        def saying():
            obj = self.get(resource, name) or {}
            conditions = obj.get("status", {}).get("conditions", [])
            return any(c["type"] == kind and text in c["message"] for c in conditions) and obj

        try:
            return until(saying)
        except AssertionError:
            raise AssertionError(f"not {text}: {json.dumps(self.get(resource, name))}") from None

    def order(self, broker, **spec):
        """Provision `db` and bind it as `app`. Return the binding, once it is Ready."""
        self.provision("db", broker, **spec)
        self.bind("app", "db")
        return self.shows(BINDINGS, "app", "Ready")

    def delete(self, resource, name):
        self.api.request("DELETE", resource.path(self.namespace, name))

    def gone(self, resource, name):
        return until(lambda: not self.get(resource, name))

    def shows(self, resource, name, reason):
        """Wait until a condition has this reason, or the status column this text."""

        def showing():
            obj = self.get(resource, name) or {}
            status = obj.get("status", {})
            reasons = [each.get("reason") for each in status.get("conditions", [])]
            return obj if reason in (status.get("lastConditionState"), *reasons) else None

        try:
            return until(showing)
        except AssertionError:
            raise AssertionError(f"not {reason}: {json.dumps(self.get(resource, name))}") from None

    def settled(self, resource, name):
        """Wait until the current spec has been seen through, well or badly."""

        def done():
            obj = self.get(resource, name)
            seen = obj.get("status", {}).get("reconciledGeneration")
            return seen == obj["metadata"]["generation"] and obj

        return until(done)

    def provision(self, name, broker, plan="small", **spec):
        names = {
            "clusterServiceClassExternalName": broker.name,
            "clusterServicePlanExternalName": plan,
        }
        return self.create(INSTANCES, name, spec=names | spec)

    def bind(self, name, instance, **spec):
        return self.create(BINDINGS, name, spec={"instanceRef": {"name": instance}} | spec)

    def back_up(self, *resources):
        """Copy this namespace's objects: by default its Secrets, instances and bindings."""
        resources = resources or (SECRETS, INSTANCES, BINDINGS)
        return [
            (
                resource,
                as_restored(obj) | {"apiVersion": resource.api_version, "kind": resource.kind},
            )
            for resource in resources
            for obj in self.list(resource)
        ]

    def lose(self, *resources):
        """Lose those objects as with a lost cluster. Stop the manager first, or it may see it."""
        for resource in resources or (BINDINGS, INSTANCES, SECRETS):
            for obj in self.list(resource):
                discard(self.api, resource, obj["metadata"])

    def restore(self, backup):
        """Create a backup's objects in this namespace, which need not be the one they came from."""
        return [self.create(resource, obj["metadata"]["name"], **obj) for resource, obj in backup]

    def secret(self, name):
        found = self.get(SECRETS, name)
        return found and {k: base64.b64decode(v).decode() for k, v in found.get("data", {}).items()}


def as_restored(obj):
    """What Velero creates from `obj`: no uid, status or owners, and the rest as it was."""
    metadata = obj["metadata"]
    kept = {
        k: metadata[k] for k in ("name", "labels", "annotations", "finalizers") if k in metadata
    }
    return {key: value for key, value in obj.items() if key != "status"} | {"metadata": kept}


def discard(api, resource, metadata):
    """Delete an object without waiting for its finalizers."""
    path = resource.path(metadata.get("namespace"), metadata["name"])
    release = {"metadata": {"finalizers": None}}
    release |= {"spec": {"deletionProtection": None}} if resource is INSTANCES else {}
    with suppress(ApiError):
        api.request("PATCH", path, body=release, content_type=MERGE_PATCH)
    with suppress(ApiError):
        api.request("DELETE", path)


def message(obj, kind="Ready"):
    return next(each["message"] for each in obj["status"]["conditions"] if each["type"] == kind)


def register(tenant, broker, resource=CLUSTER.brokers, **spec):
    tenant.create(resource, broker.name, spec={"url": broker.url} | spec)
    return broker


def relist(tenant, broker, resource=CLUSTER.brokers, **spec):
    requests = tenant.get(resource, broker.name)["spec"].get("relistRequests", 0) + 1
    edited = tenant.edit(resource, broker.name, relistRequests=requests, **spec)

    def listed():
        obj = tenant.get(resource, broker.name)
        seen = obj.get("status", {}).get("reconciledGeneration")
        return seen == edited["metadata"]["generation"] and obj

    return until(listed)


def as_first_release_wrote(tenant):
    """Take from a namespace's objects all that 0.1.0 did not write. Stop the manager first."""
    status = dict.fromkeys(("origin", "binding", "credentials", "secretVersion"))
    status["placement"] = {"brokerURL": None}
    status["externalProperties"] = dict.fromkeys(
        ("requestedPlan", "requestedParameters", "secretChecksums", "maintenanceVersion")
    )
    for resource in (SECRETS, INSTANCES, BINDINGS):
        for obj in tenant.list(resource):
            name = obj["metadata"]["name"]
            tenant.patch(resource, name, {"metadata": {"annotations": None}})
            if resource is not SECRETS:
                tenant.patch(resource, name, {"status": status}, "status")
