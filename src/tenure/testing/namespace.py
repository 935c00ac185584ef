"""A trial's namespace on the sandbox, with the manager's CRDs and rights, set up and taken down."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec
import yaml

from tenure.kube.client import Client
from tenure.kube.discovery import Discovery, NotServed
from tenure.kube.errors import ApiError
from tenure.kube.resources import CRDS, NAMESPACES, SECRETS, Object
from tenure.manifests import access
from tenure.runtime.probe import Installation, admin_kube
from tenure.sandbox.ports import free_urls
from tenure.testing.scope import Scope

T = TypeVar("T")
PATIENCE = 30.0
# How long an API server may go on using a CRD's earlier schema or conversion.
CRD_LAG = 2.0
PROBE = "tenure.dev/probe"

# By server and name, each CRD that this process has applied, and the generation that resulted.
_applied: dict[tuple[str, str], tuple[bytes, tuple[str, int]]] = {}


async def eventually(attempt: Callable[[], Awaitable[T]], what: str) -> T:
    """Return the first true result of `attempt`, for what the cluster does a moment later."""
    __tracebackhide__ = True
    limit, pause = time.monotonic() + PATIENCE, 0.002
    while not (result := await attempt()):
        if time.monotonic() > limit:
            raise AssertionError(f"waited {PATIENCE:g}s in vain for {what}")
        await asyncio.sleep(pause := min(1.5 * pause, 0.1))
    return result


class TrialNamespace:
    """The administrator's side of one trial."""

    def __init__(self, admin: Client) -> None:
        self.admin, self.name = admin, f"trial-{secrets.token_hex(4)}"
        self.discovery, self.scope = Discovery(admin), Scope(self.name)
        # Where the manager's webhooks apply. The manager registers them from this very list.
        self.reviewed = [self.name]
        self._extending = asyncio.Lock()
        self.kube = admin_kube(admin, self.name)
        # It stays the same across restarts, so that the registration does.
        (self.webhook_url,) = free_urls(1)
        self.crds_settled_at = 0.0
        # What must be deleted at the end, though it is no part of the outcome.
        self._fixtures: list[Object] = []

    async def set_up(self, installation: Installation, crds: list[Object]) -> None:
        self._installation = installation
        for name in dict.fromkeys([self.name, *installation.watched]):
            await self.kube.apply(namespace_called(name))
        # The manager's own definition replaces one that a folder of CRDs has too.
        wanted = {crd["metadata"]["name"]: crd for crd in (*crds, *installation.crds)}
        for name, crd in wanted.items():
            await eventually(partial(self._install, crd), f"the CRD {name}")
        self._fixtures += self._webhooks

    @property
    def _webhooks(self) -> list[Object]:
        return self._installation.webhooks(self.reviewed)

    async def extend_webhooks(self) -> None:
        """Have the webhooks apply in the namespaces that the trial has gained."""
        watched = self._installation.watched
        async with self._extending:
            wanted = [each for each in self.scope.namespaces if not watched or each in watched]
            if wanted == self.reviewed:
                return
            self.reviewed[:] = wanted
            for made in self._webhooks:
                steps = [
                    {"op": "add", "path": f"/webhooks/{index}/{key}", "value": webhook[key]}
                    for index, webhook in enumerate(made["webhooks"])
                    for key in webhook.keys() & {"namespaceSelector"}
                ]
                await self.kube.patch(made, steps)
            await self.await_webhooks()

    async def _install(self, crd: Object) -> bool:
        """Store `crd`, unless this process has already. Return whether it is served yet."""
        name, wanted = crd["metadata"]["name"], msgspec.json.encode(crd)
        key, found = (self.admin.config.server, name), await self.kube.get(f"{CRDS.name}/v1", name)
        try:
            if not found:
                found = await self.kube.create(crd)
                _applied[key] = wanted, _generation(found)
            elif _applied.get(key) != (wanted, _generation(found)):
                version = {"resourceVersion": found["metadata"]["resourceVersion"]}
                stored = await self.kube.replace(crd | {"metadata": crd["metadata"] | version})
                _applied[key] = wanted, _generation(stored)
                if _generation(stored) != _generation(found):
                    self.crds_settled_at = time.monotonic() + CRD_LAG
            self.scope.claim(found, existed=False)
        except ApiError as error:
            # The API server's own controllers write a CRD too, as may another test's process.
            if not error.is_conflict():
                raise
            return False
        return await self.serves(crd)

    async def serves(self, crd: Object) -> bool:
        with suppress(NotServed):
            for each in crd["spec"]["versions"]:
                if each["served"]:
                    await self.discovery.named(f"{crd['metadata']['name']}/{each['name']}")
            return True
        return False

    async def restricted_kubeconfig(self, ca_file: Path, folder: Path) -> Path:
        """Grant what the manifests would, and return credentials that have nothing else."""
        home, app, grants = self.name, self._installation.app, self._installation.grants()
        for place in {grant.namespace for grant in grants} - {None, home, "default"}:
            await self.kube.apply(namespace_called(str(place)))
        for obj in (*self._webhooks, *access.rights(home, app, grants)):
            self._fixtures.append(await self.kube.apply(obj))
        user = f"system:serviceaccount:{home}:{app}"
        for grant in {each.namespace: each for each in grants}.values():
            await eventually(partial(self._allows, user, grant), "the rights to take effect")
        token = await self.kube.token(app, expires="24h")
        cluster = {"server": self.admin.config.server, "certificate-authority": str(ca_file)}
        content = {
            "clusters": [{"name": "trial", "cluster": cluster}],
            "users": [{"name": "trial", "user": {"token": token}}],
            "contexts": [{"name": "trial", "context": {"cluster": "trial", "user": "trial"}}],
            "current-context": "trial",
        }
        (path := folder / "kubeconfig").write_text(yaml.safe_dump(content))
        return path

    async def _allows(self, user: str, grant: access.Grant) -> bool:
        resource, _, subresource = grant.resource.partition("/")
        asked = {"namespace": grant.namespace, "group": grant.group, "resource": resource}
        asked |= {
            "subresource": subresource,
            "verb": grant.verbs[0],
            "name": "".join(grant.names[:1]),
        }
        body = {"spec": {"user": user, "resourceAttributes": asked}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return bool((await self.admin.request("POST", path, body=body))["status"]["allowed"])

    async def await_webhooks(self) -> None:
        """Wait until the API server calls the webhooks, a moment after it has stored them.

        It loads configurations in order, so it has the manager's once a later one takes effect.
        """
        installation = self._installation
        # The manager's own webhooks pass over the Secret with their certificate.
        marks = {PROBE: self.name}
        labelled = {"metadata": {"name": installation.secret, "labels": marks}}

        async def refused() -> bool:
            try:
                path = SECRETS.path(self.name)
                await self.admin.request("POST", path, body=labelled, params={"dryRun": "All"})
            except ApiError as error:
                return name in error.message
            return False

        if installation.converts:
            self.crds_settled_at = time.monotonic() + CRD_LAG
        for made in self._webhooks:
            name = f"{made['kind'].lower()}.probe.tenure.dev"
            rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"]}
            webhook = made["webhooks"][0] | {
                "name": name,
                "clientConfig": installation.address("/probe"),
                "failurePolicy": "Fail",
                "matchConditions": [],
                "namespaceSelector": {},
            }
            webhook["rules"] = [rule | {"operations": ["CREATE"]}]
            webhook["objectSelector"] = {"matchLabels": marks}
            metadata = {"name": f"probe.{self.name}"}
            probe = await self.kube.create(made | {"metadata": metadata, "webhooks": [webhook]})
            try:
                await eventually(refused, "the API server to load the webhooks")
            finally:
                await self.kube.delete(probe)

    async def take_down(self, objects: list[Object]) -> None:
        """Delete what the trial has made. The empty namespace stays, since deleting one is slow."""
        for obj in (*self._fixtures, *objects):
            with suppress(ApiError, NotServed):
                await self.kube.delete(obj)
                if (left := await self.kube.fresh(obj)) and left["metadata"].get("finalizers"):
                    await self.kube.patch(left, {"metadata": {"finalizers": None}})
        # The next trial may make a namespace of the same name.
        for obj in (each for each in objects if each["kind"] == NAMESPACES.kind):
            await eventually(partial(self._is_gone, obj), "a namespace to be deleted")

    async def _is_gone(self, obj: Object) -> bool:
        return not await self.kube.fresh(obj)

    async def read(self, path: str) -> Object | None:
        with suppress(ApiError):
            return await self.admin.request("GET", path)
        return None


def namespace_called(name: str, **metadata: object) -> Object:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, **metadata}}


def _generation(obj: Object) -> tuple[str, int]:
    return obj["metadata"]["uid"], obj["metadata"]["generation"]
