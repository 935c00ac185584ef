"""A reconciler's client. Reads go to the server, and writes are refused once the term is over."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from tenure.errors import TenureError
from tenure.kube.client import APPLY_PATCH, JSON, JSON_PATCH, MERGE_PATCH, Client
from tenure.kube.discovery import Discovery
from tenure.kube.errors import ApiError
from tenure.kube.listing import Selection, pages
from tenure.kube.resources import Object, Resource
from tenure.runtime.informer import Informers
from tenure.runtime.slots import Slots


@dataclass(frozen=True)
class Connection:
    client: Client
    discovery: Discovery
    informers: Informers
    slots: Slots = field(default_factory=Slots)


def _without_values(error: ApiError, path: str) -> ApiError:
    """The server's reason for refusing a Secret can quote all of it."""
    fields = [cause["field"] for cause in error.details.get("causes") or [] if "field" in cause]
    message = f"a write to {path} was refused, in words that may quote the Secret; check " + (
        ", ".join(fields) or "that its values are strings, and base64 under data"
    )
    return ApiError(error.status, {"reason": error.reason, "message": message}, error.retry_after)


class Kube:
    """Objects go in as mappings or msgspec structs, and come back as plain mappings."""

    def __init__(
        self,
        connection: Connection,
        check: Callable[[], None],
        manager: str,
        subject: object,
        identity: Object,
    ) -> None:
        self._connection = connection
        self._check = check
        self._manager = manager
        # The object being reconciled, and its kind and metadata, which a user's type may omit.
        self._subject = subject
        self._identity = identity
        # The subject as JSON, after the last write to it.
        self._written: bytes | None = None

    async def get(self, resource: str, name: str, namespace: str | None = None) -> Object | None:
        """Read an object as it is now, past every cache. None if there is none."""
        found = await self._connection.discovery.named(resource)
        return await self._unless_gone(
            found, self._request("GET", self._path(found, namespace, name))
        )

    async def fresh(self, obj: object) -> Object | None:
        """Read `obj` again, past every cache. None if it is gone, or a namesake has replaced it."""
        resource, path, metadata = await self._locate(obj)
        now = await self._unless_gone(resource, self._request("GET", path))
        return now if now and metadata.get("uid") in (None, now["metadata"]["uid"]) else None

    async def list(
        self, resource: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> list[Object]:
        """List past every cache. Without a namespace, list them all."""
        selection = Selection(
            await self._connection.discovery.named(resource), namespace, labels, fields
        )
        listing = pages(self._connection.client, selection)
        async with self._connection.slots.take():
            return [item async for items, _ in listing for item in items]

    async def create(self, obj: object, *, owner: object = None) -> Object:
        body = self._owned(obj, owner)
        resource = await self._resource_of(body)
        path = self._path(resource, body["metadata"].get("namespace"), None)
        return await self._write(resource, "POST", path, body)

    async def apply(self, obj: object, *, owner: object = None) -> Object:
        """Create or update by server-side apply, taking over the fields that `obj` sets."""
        body = self._owned(obj, owner)
        resource, path, _ = await self._locate(body)
        return await self._write(resource, "PATCH", path, body, APPLY_PATCH, force="true")

    async def replace(self, obj: Object, *, subresource: str | None = None) -> Object:
        """Write all of `obj`, unless it has changed since it was read."""
        resource, path, _ = await self._locate(obj, subresource)
        return await self._write(resource, "PUT", path, obj)

    async def patch(self, obj: object, patch: object, *, subresource: str | None = None) -> Object:
        """Send a merge patch, or a JSON patch if it is a list. A namesake is never patched."""
        resource, path, metadata = await self._locate(obj, subresource)
        body, uid = msgspec.to_builtins(patch), metadata.get("uid")
        if isinstance(body, dict):
            body["metadata"] = ({"uid": uid} if uid else {}) | body.get("metadata", {})
            return await self._write(resource, "PATCH", path, body, MERGE_PATCH)
        guard = [{"op": "test", "path": "/metadata/uid", "value": uid}] if uid else []
        return await self._write(resource, "PATCH", path, [*guard, *body], JSON_PATCH)

    async def set_status(self, obj: object, status: object) -> Object:
        """Replace the whole status. The resource needs a status subresource."""
        patch = [{"op": "add", "path": "/status", "value": status}]
        return await self.patch(obj, patch, subresource="status")

    async def delete(self, obj: object) -> None:
        """Delete `obj`, and never a namesake. One that is already gone is no error."""
        resource, path, metadata = await self._locate(obj)
        options = {"propagationPolicy": "Background", "preconditions": {"uid": metadata.get("uid")}}
        try:
            await self._unless_gone(resource, self._request("DELETE", path, body=options))
        except ApiError as error:
            if error.status != 409:
                raise

    def _plain(self, obj: object) -> Object:
        plain = msgspec.to_builtins(obj)
        if obj is self._subject:
            metadata = self._identity["metadata"] | plain.get("metadata", {})
            plain = self._identity | plain | {"metadata": metadata}
        if not isinstance(plain, dict) or not {"apiVersion", "kind", "metadata"} <= plain.keys():
            raise TenureError("an object needs apiVersion, kind and metadata; add them")
        return plain

    def _reference(self, obj: object) -> Object:
        """Only what identifies `obj`, without copying it."""
        if obj is self._subject:
            return self._identity
        return obj if isinstance(obj, dict) and "kind" in obj else self._plain(obj)

    def _owned(self, obj: object, owner: object) -> Object:
        body = self._plain(obj)
        if owner is not None:
            parent, metadata = self._reference(owner), body["metadata"]
            home, name, uid = (parent["metadata"].get(key) for key in ("namespace", "name", "uid"))
            if home and metadata.setdefault("namespace", home) != home:
                # The garbage collector would find no such owner, and delete the object.
                raise TenureError(f"{home}/{name} cannot own an object in another namespace")
            reference = {"apiVersion": parent["apiVersion"], "kind": parent["kind"]}
            reference |= {"name": name, "uid": uid, "controller": True}
            others = [ref for ref in metadata.get("ownerReferences") or [] if ref["uid"] != uid]
            metadata["ownerReferences"] = [*others, reference]
        return body

    async def _resource_of(self, obj: Object) -> Resource:
        return await self._connection.discovery.of_kind(obj["apiVersion"], obj["kind"])

    async def _locate(self, obj: object, sub: str | None = None) -> tuple[Resource, str, Object]:
        plain = self._reference(obj)
        resource, metadata = await self._resource_of(plain), plain["metadata"]
        path = self._path(resource, metadata.get("namespace"), metadata.get("name") or "", sub)
        return resource, path, metadata

    def _path(
        self, resource: Resource, namespace: str | None, name: str | None, sub: str | None = None
    ) -> str:
        """The namespace defaults to the subject's."""
        namespace = namespace or self._identity["metadata"].get("namespace")
        if resource.namespaced and not namespace:
            raise TenureError(f"a {resource.kind} needs a namespace; give one")
        # Without a proper name, the path would be that of the whole collection.
        if name in ("", ".", "..") or "/" in f"{name}{namespace}":
            raise TenureError(f"{name!r} in {namespace!r} cannot name a {resource.kind}")
        return resource.path(namespace, name, sub)

    async def _request(self, method: str, path: str, **options: Any) -> Object:
        async with self._connection.slots.take():
            if method != "GET":
                self._check()
            return await self._connection.client.request(method, path, **options)

    async def _unless_gone(self, resource: Resource, request: Awaitable[Object]) -> Object | None:
        try:
            return await request
        except ApiError as error:
            if error.is_missing(resource):
                return None
            raise

    async def _write(
        self,
        resource: Resource,
        method: str,
        path: str,
        body: object,
        kind: str = JSON,
        **params: str,
    ) -> Object:
        params["fieldManager"] = self._manager
        try:
            answer = await self._request(method, path, body=body, content_type=kind, params=params)
        except ApiError as error:
            if resource.name == "secrets" and error.status in (400, 422, 500):
                raise _without_values(error, path) from None
            raise
        if answer.get("kind") == resource.kind:
            answer["metadata"].pop("managedFields", None)
            for informer in self._connection.informers.of(resource):
                informer.wrote(answer)
            if answer["metadata"].get("uid") == self._identity["metadata"]["uid"]:
                self._written = msgspec.json.encode(answer)
        return answer
