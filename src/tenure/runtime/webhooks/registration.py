"""Keeping the cluster's record of the webhooks current: their Secret, address and `caBundle`.

Every replica does this, outside any term, since a conversion may be needed before anybody can lead.
Each write is conditional on what was read, and all replicas want the same result.
"""

import asyncio
import base64
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from yarl import URL

from tenure.errors import TenureError
from tenure.kube.client import APPLY_PATCH, MERGE_PATCH, Client
from tenure.kube.errors import ApiError
from tenure.kube.resources import CRDS, SECRETS, Object, Resource
from tenure.manifests.objects import labels, manifest
from tenure.manifests.workload import CONFIGURATION
from tenure.runtime.client.requests import conditional
from tenure.runtime.spec.declarations import Admission
from tenure.runtime.webhooks import configurations
from tenure.runtime.webhooks.certificates import Certificate, successor
from tenure.runtime.webhooks.configurations import CONVERT_PATH, Address

WRITER = {"fieldManager": "tenure-webhooks"}


@dataclass
class Registration:
    """Where this replica's webhooks are served, and the requests that tell the cluster."""

    client: Client
    app: str
    # The lock's namespace, which holds the Secret.
    home: str
    watched: Sequence[str]
    admissions: Sequence[Admission]
    # The CRDs that have conversions.
    converted: Sequence[str]
    host: str
    address: Address
    # In a pod, the manifests have made the configurations, and a newer release may have since.
    in_pod: bool
    # Filled in here, as `PLURAL.GROUP/VERSION`: the versions of those CRDs that etcd may hold.
    stored: set[str]

    async def certificate(self) -> Certificate:
        """Read the Secret, and first make or renew its certificate if that is needed."""
        name = configurations.service_name(self.app)
        secret = await self._read(SECRETS, name)
        ((key, value),) = labels(self.app).items()
        if secret and (secret["metadata"].get("labels") or {}).get(key) != value:
            raise TenureError(
                f"the Secret {self.home}/{name} is somebody else's; delete it, or mount it and "
                "give --webhook-cert-dir"
            )
        old = Certificate.of_secret(secret) if secret else None
        if new := successor(old, self.host, datetime.now(UTC)):
            body = manifest(self.app, "v1", "Secret", self.home, name, data=new.data)
            await self._patch(SECRETS, name, conditional(body, secret), APPLY_PATCH)
        return new or old  # type: ignore[return-value]

    async def register(self, trust: Callable[[bytes], bytes], *, move_here: bool) -> None:
        """Have `trust` revise each `caBundle`. Unless told to `move_here`, keep a live address."""

        async def client_config(path: str, old: Object) -> Object:
            where = self.address(path) if move_here or not await _answers(old) else old
            bundle = base64.b64encode(trust(base64.b64decode(old.get("caBundle", "")))).decode()
            return where | ({"caBundle": bundle} if bundle else {})

        wanted = configurations.configurations(
            self.admissions, self.app, self.home, self.watched, self.address
        )
        for resource, configuration in wanted:
            name = (self.in_pod and os.environ.get(CONFIGURATION)) or configuration["metadata"][
                "name"
            ]
            found = await self._read(resource, name)
            if not found and self.in_pod:
                raise TenureError(f"the {resource.kind} {name} is missing; apply the manifests")
            stored = (found or {}).get("webhooks") or []
            olds = {each["name"]: each["clientConfig"] for each in stored}
            webhooks = []
            for each in stored if self.in_pod else configuration["webhooks"]:
                config = await client_config(_path_of(each), olds.get(each["name"], {}))
                webhooks.append(each | {"clientConfig": config})
            if not found:
                body = configuration | {"webhooks": webhooks}
                await self.client.request("POST", resource.path(), body=body)
            elif not _shows(stored, webhooks):
                patch = {"metadata": _version_of(found), "webhooks": webhooks}
                await self._patch(resource, name, patch, MERGE_PATCH)
        for name in self.converted:
            if not (crd := await self._read(CRDS, name)):
                raise TenureError(f"the CRD {name} is missing; apply the manifests")
            self.stored.update(f"{name}/{each}" for each in crd["status"]["storedVersions"])
            old = ((crd["spec"].get("conversion") or {}).get("webhook") or {}).get("clientConfig")
            if (new := await client_config(CONVERT_PATH, old or {})) != old:
                only = {"url": None, "service": None} | new
                spec = {"conversion": configurations.conversion(lambda _, only=only: only)}  # type: ignore[misc]
                await self._patch(CRDS, name, {"metadata": _version_of(crd), "spec": spec})

    def leftovers(self) -> str:
        """How to remove what a run outside a pod has registered."""
        made = configurations.configurations(
            self.admissions, self.app, self.home, self.watched, self.address
        )
        names = " ".join(f"{kind.kind.lower()}/{each['metadata']['name']}" for kind, each in made)
        advice = [f"to remove them, run: kubectl delete {names}"] if names else []
        advice += [
            f"only the stored version of {name} works until a replica runs again"
            for name in self.converted
        ]
        return "; ".join(reversed(advice))

    async def _read(self, resource: Resource, name: str) -> Object | None:
        try:
            return await self.client.request("GET", resource.path(self.home, name))
        except ApiError as error:
            if error.is_missing(resource):
                return None
            raise

    async def _patch(
        self, resource: Resource, name: str, body: Object, kind: str = MERGE_PATCH
    ) -> None:
        params = WRITER | ({"force": "true"} if kind == APPLY_PATCH else {})
        path = resource.path(self.home, name)
        await self.client.request("PATCH", path, body=body, content_type=kind, params=params)


async def _answers(client_config: Object) -> bool:
    """Whether another replica outside a pod still listens where it has registered itself."""
    if not (url := URL(client_config.get("url", ""))).host:
        return False
    try:
        async with asyncio.timeout(1):
            _, connection = await asyncio.open_connection(url.host, url.port)
    except OSError:
        return False
    connection.close()
    return True


def _version_of(obj: Object) -> Object:
    return {"resourceVersion": obj["metadata"]["resourceVersion"]}


def _path_of(webhook: Object) -> str:
    config = webhook["clientConfig"]
    if "service" in config:
        return str(config["service"]["path"])
    return "/" + str(config["url"]).split("/", 3)[3]


def _shows(stored: object, wanted: object) -> bool:
    """Whether `stored` is `wanted`, apart from the defaults that the server has added."""
    if isinstance(stored, dict) and isinstance(wanted, dict):
        narrowing = ("namespaceSelector", "objectSelector", "matchConditions")
        selectors = all(key in wanted or not stored.get(key) for key in narrowing)
        return selectors and all(_shows(stored.get(key), each) for key, each in wanted.items())
    if isinstance(stored, list) and isinstance(wanted, list):
        return len(stored) == len(wanted) and all(map(_shows, stored, wanted))
    return stored == wanted
