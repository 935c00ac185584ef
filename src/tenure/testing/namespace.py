"""A trial's namespace on the sandbox, with the manager's CRDs and rights, set up and taken down."""

import asyncio
import base64
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec
import yaml
from yarl import URL

from tenure.errors import TenureError
from tenure.kube.client import Client
from tenure.kube.discovery import Discovery, NotServed
from tenure.kube.errors import ApiError
from tenure.kube.resources import CRDS, NAMESPACES, SECRETS, Object
from tenure.manifests import access
from tenure.runtime.probe import Installation, admin_kube
from tenure.sandbox.existing import ExistingCluster
from tenure.sandbox.ports import free_urls
from tenure.testing.scope import Scope
from tenure.testing.stand_in import finalize

T = TypeVar("T")
PATIENCE = 30.0
# How long an API server may go on using a CRD's earlier schema or conversion.
CRD_LAG = 2.0
PROBE, MADE = "tenure.dev/probe", "tenure.dev/trial"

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

    def __init__(
        self, admin: Client, existing: ExistingCluster | None = None, has_controllers: bool = True
    ) -> None:
        self._existing, self._has_controllers = existing, has_controllers
        self.is_borrowed = existing is not None
        self.admin, self.name = admin, f"trial-{secrets.token_hex(4)}"
        self.discovery, self.scope = Discovery(admin), Scope(self.name)
        # Where the manager's webhooks apply. The manager registers them from this very list.
        self.reviewed = [self.name]
        self._extending = asyncio.Lock()
        self.kube = admin_kube(admin, self.name)
        # It stays the same across restarts, so that the registration does.
        host = (existing and existing.webhook_host) or "127.0.0.1"
        self.webhook_url = str(URL(free_urls(1)[0]).with_host(host))
        self.crds_settled_at = 0.0
        # What must be deleted at the end, though it is no part of the outcome.
        self._fixtures: list[Object] = []

    async def set_up(self, installation: Installation, crds: list[Object]) -> None:
        self._installation = installation
        if self._existing and installation.has_webhooks and not self._existing.webhook_host:
            raise TenureError(
                "the cluster must call this manager's webhooks; give webhook_host= or "
                "--tenure-webhook-host, an address of this machine that its API server can reach"
            )
        for name in dict.fromkeys([self.name, *installation.watched]):
            await self._provide(name)
        # The manager's own definition replaces one that a folder of CRDs has too.
        wanted = {crd["metadata"]["name"]: crd for crd in (*crds, *installation.crds)}
        for name, crd in wanted.items():
            await eventually(partial(self._install, crd), f"the CRD {name}")
        self._fixtures += self._webhooks

    async def _provide(self, name: str) -> None:
        if not await self.kube.get("namespaces", name):
            await self.kube.apply(namespace_called(name))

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
        marks = (crd["metadata"].get("labels") or {}) | ({MADE: ""} if self._existing else {})
        crd = crd | {"metadata": crd["metadata"] | ({"labels": marks} if marks else {})}
        try:
            if self._existing and found and MADE not in (found["metadata"].get("labels") or {}):
                await self._require_same(crd, found)
            elif not found:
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

    async def _require_same(self, crd: Object, found: Object) -> None:
        """A CRD that somebody else has installed has objects that another schema could prune."""
        path, dry = CRDS.path(None, found["metadata"]["name"]), {"dryRun": "All"}
        body = found | {"spec": crd["spec"]}
        if crd["spec"].get("conversion", True) is None:
            # Another project's own conversion does run here.
            body["spec"] = crd["spec"] | {"conversion": found["spec"]["conversion"]}
        try:
            stored = await self.admin.request("PUT", path, body=body, params=dry)
        except ApiError as error:
            if error.status != 422:
                raise
        else:
            if _generation(stored) == _generation(found):
                return
        raise TenureError(
            f"the cluster has another CRD {found['metadata']['name']}, and a trial replaces only "
            "those that a trial made; delete or update it yourself, or use another cluster"
        )

    async def serves(self, crd: Object) -> bool:
        with suppress(NotServed):
            for each in crd["spec"]["versions"]:
                if each["served"]:
                    await self.discovery.named(f"{crd['metadata']['name']}/{each['name']}")
            return True
        return False

    async def restricted_kubeconfig(self, folder: Path) -> Path:
        """Grant what the manifests would, and return credentials that have nothing else."""
        home, app, grants = self.name, self._installation.app, self._installation.grants()
        for place in {grant.namespace for grant in grants} - {None, home, "default"}:
            await self._provide(str(place))
        for obj in (*self._webhooks, *access.rights(home, app, grants)):
            self._fixtures.append(await self.kube.apply(obj))
        user = f"system:serviceaccount:{home}:{app}"
        for grant in {each.namespace: each for each in grants}.values():
            await eventually(partial(self._allows, user, grant), "the rights to take effect")
        token = await self.kube.token(app, expires="24h")
        config = self.admin.config
        cluster = {
            "server": config.server,
            "certificate-authority": config.ca.path,
            "certificate-authority-data": base64.b64encode(config.ca.text.encode()).decode(),
            "insecure-skip-tls-verify": config.insecure,
            "tls-server-name": config.server_name,
            "proxy-url": config.proxy,
        }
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

    async def let_go(self, originals: Iterable[Object]) -> None:
        """Take the trial's finalizers and owners off the objects that were there before it."""
        for original in originals:
            with suppress(ApiError, NotServed):
                if not (obj := await self.kube.fresh(original)):
                    continue
                now, then = obj["metadata"], original["metadata"]
                kept = {
                    key: [each for each in now[key] if each in then.get(key, ())]
                    for key in ("finalizers", "ownerReferences")
                    if now.get(key)
                }
                if any(kept[key] != now[key] for key in kept):
                    await self.kube.patch(obj, {"metadata": kept})

    async def take_down(self, objects: list[Object]) -> None:
        """Delete what the trial has made. A sandbox keeps the empty namespaces, to save time."""
        for obj in (*self._fixtures, *objects):
            with suppress(ApiError, NotServed):
                await self.kube.delete(obj)
                if (left := await self.kube.fresh(obj)) and left["metadata"].get("finalizers"):
                    await self.kube.patch(left, {"metadata": {"finalizers": None}})
        # The next trial may make a namespace of the same name.
        for obj in (each for each in objects if each["kind"] == NAMESPACES.kind):
            await eventually(partial(self._is_gone, obj), "a namespace to be deleted")
        for name in self.scope.namespaces if self._existing else ():
            if name.startswith(self.name):
                with suppress(ApiError):
                    await self.kube.delete(namespace_called(name))

    async def _is_gone(self, obj: Object) -> bool:
        if (left := await self.kube.fresh(obj)) and not self._has_controllers:
            await finalize(self.admin, left)
        return not left

    async def read(self, path: str) -> Object | None:
        with suppress(ApiError):
            return await self.admin.request("GET", path)
        return None


def namespace_called(name: str, **metadata: object) -> Object:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, **metadata}}


def _generation(obj: Object) -> tuple[str, int]:
    return obj["metadata"]["uid"], obj["metadata"]["generation"]
