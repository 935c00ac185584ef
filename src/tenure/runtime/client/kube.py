"""`tenure.Kube`, the client behind `ctx.kube`."""

import msgspec

from tenure.errors import TenureError
from tenure.kube.client import JSON_PATCH, MERGE_PATCH
from tenure.kube.errors import ApiError
from tenure.kube.listwatch import Selection, pages
from tenure.kube.resources import Object, Resource
from tenure.runtime.client.applying import Child, apply, with_metadata
from tenure.runtime.client.merging import Clash, bare, restore
from tenure.runtime.client.ownership import omitted
from tenure.runtime.client.requests import Requests
from tenure.runtime.client.statuses import StatusWrite, unkeepable

# What a hook has in place of an object being reconciled.
NO_SUBJECT = object()


class Kube:
    """The Kubernetes client of a reconciler or hook, found at `ctx.kube`.

    Reads go to the API server and never to a cache. Writes are refused outside a term. Objects go
    in as mappings or msgspec structs, and come back as plain mappings.
    """

    def __init__(
        self, requests: Requests, subject: object = NO_SUBJECT, stored: Object | None = None
    ) -> None:
        self._requests = requests
        self._access = requests.access
        self._copies = requests.copies
        # The object being reconciled, as the reconciler was given it.
        self._subject = subject
        self._has_subject = subject is not NO_SUBJECT
        # A user's type may omit what identifies the subject, so that is taken from `stored`.
        metadata = stored["metadata"] if stored else {}
        names = {key: metadata[key] for key in ("namespace", "name", "uid") if key in metadata}
        self._identity = (bare(stored) if stored else {}) | {"metadata": names}
        self._version = metadata.get("resourceVersion")

    async def get(self, resource: str, name: str, namespace: str | None = None) -> Object | None:
        """Read an object as it is now, past every cache. None if there is none."""
        found = await self._access.discovery.named(resource)
        return await self._read(found, self._path(found, namespace, name))

    async def fresh(self, obj: object) -> Object | None:
        """Read `obj` again, past every cache. None if it is gone, or its name has a new uid."""
        resource, path, metadata = await self._locate(obj)
        now = await self._read(resource, path)
        return now if now and metadata.get("uid") in (None, now["metadata"]["uid"]) else None

    async def list(
        self, resource: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> list[Object]:
        """List past every cache. Without a namespace, list them all."""
        selection = Selection(
            await self._access.discovery.named(resource), namespace, labels, fields
        )
        listing = pages(self._access.client, selection)
        async with self._access.slots.take():
            return [self._copies.handed_out(item) async for items, _ in listing for item in items]

    async def create(self, obj: object, *, owner: object = None) -> Object:
        """Create `obj`. With an `owner`, it is deleted when the owner is."""
        body = self._plain(obj)
        resource = await self._resource_of(body)

        async def send(body: Object) -> Object:
            path = self._path(resource, body["metadata"].get("namespace"), None)
            return await self._requests.write(resource, "POST", path, body)

        if owner is None:
            return await send(body)
        return await Child(self._requests, resource, body, self._reference(owner)).write(send, None)

    async def apply(self, obj: object, *, owner: object = None, adopt: bool = False) -> Object:
        """Create or update by server-side apply, taking over the fields that `obj` sets.

        With an `owner`, an object that somebody else wrote is refused, unless `adopt` is set.
        """
        if adopt and owner is None:
            raise TenureError("adopt=True needs an owner; give owner= too")
        body, child = self._plain(obj), None
        resource = await self._resource_of(body)
        if owner is not None:
            child = Child(self._requests, resource, body, self._reference(owner))
            body = child.body
        _, path, metadata = await self._locate(body)
        was_read = metadata.get("uid") or metadata.get("resourceVersion")
        if was_read and self._copies.may_be_partial(resource, obj):
            await self._refuse_pruning_unseen(resource, path, obj, body)
        if child:
            child.body = self._placed(resource, body) if resource.namespaced else body
            return await child.apply(path, adopt=adopt)
        return await apply(self._requests, resource, path, body)

    async def replace(self, obj: object, *, subresource: str | None = None) -> Object:
        """Write `obj`, unless it has changed since it was read. Fields that it hides are kept."""
        resource, path, metadata = await self._locate(obj, subresource)
        body = obj
        if subresource in (None, "status") and self._copies.may_be_partial(resource, obj):
            plain = self._plain(obj)
            whole = await self._whole(resource, self._placed(resource, plain), subresource)
            if (view := self._copies.view(resource, obj, plain, whole)) is not None:
                try:
                    restored = restore(whole, view, plain)
                except Clash as clash:
                    raise unkeepable(clash) from None
                # The uid and version are the write's preconditions, even if the copy hides them.
                known = {k: metadata[k] for k in ("uid", "resourceVersion") if metadata.get(k)}
                body = with_metadata(restored, known)
        return await self._requests.write(resource, "PUT", path, body)

    async def patch(self, obj: object, patch: object, *, subresource: str | None = None) -> Object:
        """Send a merge patch, or a list as a JSON patch. It fails if the name has a new uid."""
        resource, path, metadata = await self._locate(obj, subresource)
        body, uid = msgspec.to_builtins(patch), metadata.get("uid")
        if isinstance(body, dict):
            body["metadata"] = ({"uid": uid} if uid else {}) | body.get("metadata", {})
            return await self._requests.write(resource, "PATCH", path, body, MERGE_PATCH)
        guard = [{"op": "test", "path": "/metadata/uid", "value": uid}] if uid else []
        return await self._requests.write(resource, "PATCH", path, [*guard, *body], JSON_PATCH)

    async def set_status(self, obj: object, status: object) -> Object:
        """Replace the status that `obj` was read with, and keep what others have written since.

        If they have changed a field that `status` changes too, raise an `ApiError` of status 409.
        """
        resource, path, metadata = await self._locate(obj)
        reference = self._placed(resource, self._reference(obj))
        as_subject = obj is self._subject or (
            type(obj) is type(self._subject) is not dict
            and metadata["name"] == self._identity["metadata"]["name"]
        )
        if as_subject and not metadata.get("resourceVersion"):
            known = self._identity["metadata"] | {"resourceVersion": self._version}
            reference = with_metadata(reference, known)
        return await StatusWrite(self._requests, resource, path, obj, reference).store(status)

    async def delete(self, obj: object) -> None:
        """Delete `obj`, and never a later object of its name. A missing object is no error."""
        resource, path, metadata = await self._locate(obj)
        options = {"propagationPolicy": "Background", "preconditions": {"uid": metadata.get("uid")}}
        try:
            await self._requests.unless_gone(
                resource, self._requests.send("DELETE", path, body=options)
            )
        except ApiError as error:
            if not error.is_conflict(resource):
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

    def _placed(self, resource: Resource, obj: Object) -> Object:
        """`obj` with the namespace that its requests go to."""
        home = obj["metadata"].get("namespace") or self._identity["metadata"].get("namespace")
        return with_metadata(obj, {"namespace": home if resource.namespaced else None})

    async def _whole(self, resource: Resource, obj: Object, subresource: str | None) -> Object:
        """All of the object that `obj` is a copy of, from a cache if one is recent enough."""
        metadata = obj["metadata"]
        for entry in self._copies.entries(resource, obj, whole=True):
            if entry.version >= int(metadata.get("resourceVersion") or 0):
                return entry.decode()
        path = self._path(resource, metadata["namespace"], metadata["name"])
        whole = await self._requests.current(resource, path, subresource or "")
        whole["metadata"].pop("managedFields", None)
        return whole

    async def _refuse_pruning_unseen(
        self, resource: Resource, path: str, obj: object, body: Object
    ) -> None:
        """Refuse an apply that would prune a field of ours only because `obj` hides that field."""
        whole = await self._requests.unless_gone(resource, self._requests.current(resource, path))
        if not whole or (view := self._copies.view(resource, obj, body, whole)) is None:
            return
        for entry in self._requests.writer.applied(whole):
            fields = entry.get("fieldsV1") or {}
            if lost := {*omitted(fields, whole, view)} & {*omitted(fields, whole, body)}:
                raise TenureError(
                    f"this copy of the {resource.kind} {whole['metadata']['name']} does not show "
                    f"{'.'.join(min(lost))}, which applying it would erase; use ctx.kube.patch, or "
                    "apply an object with every field that this controller wants"
                )

    async def _resource_of(self, obj: Object) -> Resource:
        return await self._access.discovery.of_kind(obj["apiVersion"], obj["kind"])

    async def _locate(self, obj: object, sub: str | None = None) -> tuple[Resource, str, Object]:
        plain = self._reference(obj)
        resource, metadata = await self._resource_of(plain), plain["metadata"]
        path = self._path(resource, metadata.get("namespace"), metadata.get("name") or "", sub)
        return resource, path, metadata

    def _path(
        self, resource: Resource, namespace: str | None, name: str | None, sub: str | None = None
    ) -> str:
        """Return an API path. The namespace defaults to that of the object being reconciled."""
        namespace = namespace or self._identity["metadata"].get("namespace")
        if resource.namespaced and not namespace:
            raise TenureError(f"a {resource.kind} needs a namespace; give one")
        # Without a proper name, the path would be that of the whole collection.
        if name in ("", ".", "..") or "/" in f"{name}{namespace}":
            raise TenureError(f"{name!r} in {namespace!r} cannot name a {resource.kind}")
        return resource.path(namespace, name, sub)

    async def _read(self, resource: Resource, path: str) -> Object | None:
        found = await self._requests.unless_gone(resource, self._requests.send("GET", path))
        return found and self._copies.handed_out(found)
