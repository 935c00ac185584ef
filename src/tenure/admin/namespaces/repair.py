"""Curing orphans: delete them, then bring their namespace back just long enough to delete it.

Every step can be repeated, and the label on the namespace tells a later run where this one stopped.
"""

import asyncio
import json
import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from tenure.admin.content import Item, get_or_none, list_content
from tenure.admin.namespaces.orphans import REPAIR_LABEL, Scan, is_under_repair
from tenure.admin.namespaces.volumes import RETAIN, Volume, endangered
from tenure.errors import TenureError
from tenure.kube.client import JSON_PATCH, MERGE_PATCH, Client
from tenure.kube.errors import ApiError
from tenure.kube.objects import finalizer_removal
from tenure.kube.resources import NAMESPACES, Object
from tenure.kube.retry import Retry
from tenure.kube.throttle import Throttle

POLL = 0.5
ROLE_BINDINGS = "rolebindings.rbac.authorization.k8s.io"
# Access is revoked first. All other kinds follow, since a controller might revive any of them.
FIRST = ("rolebindings", "roles", "serviceaccounts", "secrets")
# What Kubernetes puts into every new namespace.
AUTOMATIC = re.compile(
    r"serviceaccounts/default|configmaps/kube-root-ca\.crt|secrets/default-token-\w{5}|events/.*"
)


def plan(
    scan: Scan, volumes: list[Volume], drop: Collection[str], catalog_finalizer: str
) -> Iterator[str]:
    for namespace in scan.namespaces:
        items = [item for item in scan.affected if item.namespace == namespace]
        yield f"{namespace}:"
        if namespace in scan.unfinished:
            yield "  finish the repair that was begun, unless the namespace has been put to use"
        else:
            yield f"  1. save its {len(items)} objects, then delete them, access first"
            yield "  2. if any remain, re-create the namespace and delete it properly"
            yield "  3. wait for the controllers to remove their finalizers"
        for finalizer in sorted({name for item in items for name in item.finalizers} - set(drop)):
            yield f"  the controller behind {finalizer} must be running"
        for volume in volumes:
            if volume.claim.namespace == namespace:
                yield f"  the data of {volume.claim} is kept: {volume} is first set to {RETAIN}"
        for item in items:
            if catalog_finalizer in item.finalizers and catalog_finalizer not in drop:
                yield f"  {item} is deleted at its broker too"
    for finalizer in drop:
        held = [f"{i.namespace}/{i}" for i in scan.affected if finalizer in i.finalizers]
        abandoned = "whatever its controller would have cleaned up"
        if finalizer == catalog_finalizer:
            abandoned = "services at their brokers, which go on costing money"
        if held:
            yield f"warning: dropping {finalizer} abandons {abandoned}, for: {', '.join(held)}"
        else:
            yield f"warning: no object has the finalizer {finalizer}; check its spelling"


class Repair:
    """Carries out `plan` for a scan. It removes the finalizers in `drop`, and reports to `say`."""

    def __init__(
        self, client: Client, scan: Scan, drop: Collection[str], say: Callable[[str], None]
    ) -> None:
        self._client = client
        self._api = Throttle(client, None, Retry.REFUSALS)
        self._scan = scan
        self._drop = drop
        self._say = say

    async def back_up(self, path: Path) -> None:
        items = self._scan.affected
        objects = [await get_or_none(self._api, i.resource, i.namespace, i.name) for i in items]
        if not items:
            return
        listing = {"apiVersion": "v1", "kind": "List", "items": list(filter(None, objects))}
        try:
            with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                json.dump(listing, file, indent=1)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise TenureError(
                f"cannot write the backup {path}: {error.strerror}; name a new file with --backup. "
                "Nothing was changed"
            ) from None
        self._say(f"saved {len(items)} objects to {path}; it may hold Secrets")

    async def run(self, timeout: float) -> bool:
        """Repair every namespace, and return whether all are gone with nothing left behind."""
        names = self._scan.namespaces
        begun = [name for name in names if await self._begin(name)]
        limit = asyncio.get_running_loop().time() + timeout
        finished = [name for name in begun if await self._finish(name, limit)]
        return finished == names

    async def _begin(self, name: str) -> bool:
        namespace = await get_or_none(self._api, NAMESPACES, None, name)
        if not namespace:
            await self._keep_volumes(name)
            await self._delete_orphans(name)
            if not await self._content(name):
                return True
            namespace = await self._create(name)
        elif not await self._is_ours(namespace):
            namespace = None
        else:
            await self._keep_volumes(name)
        if not namespace:
            self._say(f"{name}: somebody else is using this namespace now, so it is left alone")
            if name in self._scan.unfinished:
                self._say(
                    f"{name}: to keep it, run: kubectl label namespace {name} {REPAIR_LABEL}-"
                )
            return False
        await self._revoke_access(name)
        if "deletionTimestamp" not in namespace["metadata"]:
            await self._delete(NAMESPACES.path(name=name), namespace["metadata"]["uid"])
            self._say(f"{name}: being deleted properly")
        return True

    async def _keep_volumes(self, name: str) -> None:
        items = [item for item in self._scan.affected if item.namespace == name]
        for volume in await endangered(self._client, items):
            await volume.retain(self._api)
            self._say(f"{name}: kept the data of {volume.claim}; to erase it: {volume.erasure}")

    async def _delete_orphans(self, name: str) -> None:
        orphans = [item for item in self._scan.orphans if item.namespace == name]
        orphans.sort(key=lambda item: (*FIRST, item.resource.plural).index(item.resource.plural))
        for item in orphans:
            await self._delete(item.path, item.uid, item.finalizers)

    async def _revoke_access(self, name: str) -> None:
        """Empty the RoleBindings that finalizers hold back.

        Such a binding grants access again once its namespace exists, and could not be edited
        before.
        """
        for item in self._scan.affected:
            if (item.namespace, item.resource.name) == (name, ROLE_BINDINGS) and item.finalizers:
                patch = {"metadata": {"uid": item.uid}, "subjects": None}
                try:
                    await self._api.request(
                        "PATCH", item.path, body=patch, content_type=MERGE_PATCH
                    )
                except ApiError as error:
                    if not error.is_missing(item.resource):
                        raise

    async def _create(self, name: str) -> Object | None:
        body = {"metadata": {"name": name, "labels": {REPAIR_LABEL: name}}}
        try:
            return await self._api.request("POST", NAMESPACES.path(), body=body)
        except ApiError as error:
            if not error.is_conflict(NAMESPACES):
                raise
            return None

    async def _is_ours(self, namespace: Object) -> bool:
        """Whether an earlier repair made this namespace, and nobody has put it to use since."""
        metadata = namespace["metadata"]
        if not is_under_repair(metadata):
            return False
        return "deletionTimestamp" in metadata or all(
            item.deleted or AUTOMATIC.fullmatch(str(item))
            for item in await self._content(metadata["name"])
        )

    async def _finish(self, name: str, limit: float) -> bool:
        loop = asyncio.get_running_loop()
        while namespace := await get_or_none(self._api, NAMESPACES, None, name):
            if "deletionTimestamp" not in namespace["metadata"]:
                break
            if self._drop:
                await self._drop_finalizers(name)
            if loop.time() >= limit:
                for item in await self._content(name):
                    if item.deleted:
                        holders = ", ".join(item.finalizers) or "its node"
                        self._say(f"{name}: {item} still waits for {holders}")
                self._say(f"{name}: not gone yet; see why with: tenure namespace explain {name}")
                return False
            await asyncio.sleep(POLL)
        if not namespace and await self._content(name):
            self._say(f"{name}: the namespace was forced away again; run the repair once more")
            return False
        self._say(f"{name}: repaired")
        return True

    async def _drop_finalizers(self, name: str) -> None:
        for item in await self._content(name):
            if dropped := set(item.finalizers) & set(self._drop):
                obj = {"metadata": {"finalizers": item.finalizers}}
                patch = [{"op": "test", "path": "/metadata/uid", "value": item.uid}]
                # Removing the last finalizer first leaves the indexes of the others as they were.
                for finalizer in sorted(dropped, key=item.finalizers.index, reverse=True):
                    patch += finalizer_removal(obj, finalizer)
                try:
                    await self._api.request("PATCH", item.path, body=patch, content_type=JSON_PATCH)
                    self._say(f"{name}: dropped {', '.join(sorted(dropped))} from {item}")
                except ApiError as error:
                    # The object has changed or gone meanwhile, and the next round lists it again.
                    if error.status not in (404, 422) and not error.is_conflict(item.resource):
                        raise

    async def _content(self, name: str) -> list[Item]:
        content = await list_content(self._client, self._scan.resources, name)
        if content.gaps:
            raise TenureError(f"{content.gaps[0]}; mend that, and run the repair again")
        return content.items

    async def _delete(self, path: str, uid: str, finalizers: Collection[str] = ()) -> None:
        options: Object = {"preconditions": {"uid": uid}}
        # Naming a propagation policy would remove either of these two finalizers.
        if not {"orphan", "foregroundDeletion"} & set(finalizers):
            options["propagationPolicy"] = "Background"
        try:
            await self._api.request("DELETE", path, body=options)
        except ApiError as error:
            if error.status != 404 and not error.is_conflict():
                raise
