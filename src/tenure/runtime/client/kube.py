"""`tenure.Kube`, the client behind `ctx.kube`."""

from tenure.errors import TenureError
from tenure.kube.client import APPLY_PATCH, JSON_PATCH, MERGE_PATCH
from tenure.kube.listwatch import Selection, pages
from tenure.kube.objects import without_nulls
from tenure.kube.resources import PODS, Object, Resource
from tenure.runtime.client.applying import Child, apply, to_apply, with_metadata
from tenure.runtime.client.ownership import omitted
from tenure.runtime.client.pods import ACCOUNTS, Operations
from tenure.runtime.client.statuses import StatusWrite, unkeepable
from tenure.runtime.types.convert import to_plain
from tenure.runtime.types.merging import Clash, restore

# The kinds that are created at a subresource of the object that they name.
POSTED_TO = {
    ("policy/v1", "Eviction"): (PODS, "eviction"),
    ("authentication.k8s.io/v1", "TokenRequest"): (ACCOUNTS, "token"),
}


class Kube(Operations):
    """The Kubernetes client of a reconciler or hook, found at `ctx.kube`.

    Reads go to the API server and never to a cache. Writes are refused outside a term. Objects go
    in as mappings or typed objects, and come back as plain mappings. Where a subresource takes
    another kind than its object's, `obj` says which object is meant, and `body` is what is sent.
    """

    async def get(
        self,
        resource: str,
        name: str,
        namespace: str | None = None,
        *,
        subresource: str | None = None,
    ) -> Object | None:
        """Read an object as it is now, past every cache. None if there is none."""
        found = await self._access.discovery.named(resource)
        return await self._read(found, self._path(found, namespace, name, subresource))

    async def fresh(self, obj: object, *, subresource: str | None = None) -> Object | None:
        """Read `obj` again, past every cache. None if it is gone, or its name has a new uid."""
        resource, path, metadata = await self._locate(obj, subresource)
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

    async def create(
        self,
        obj: object,
        *,
        owner: object = None,
        subresource: str | None = None,
        body: object = None,
        strict: bool = True,
    ) -> Object:
        """Create `obj`. With an `owner`, it is deleted when the owner is."""
        plain = self._plain(obj)
        _check_options(subresource, body, owner)
        if posted_to := POSTED_TO.get((plain["apiVersion"], plain["kind"])):
            resource, subresource = posted_to
        else:
            resource = await self._resource_of(plain)

        async def send(plain: Object) -> Object:
            name = (plain["metadata"].get("name") or "") if subresource else None
            path = self._path(resource, plain["metadata"].get("namespace"), name, subresource)
            sent = plain if body is None else to_plain(body)
            return await self._requests.write(resource, "POST", path, sent, strict=strict)

        if owner is None:
            return await send(plain)
        child = Child(self._requests, resource, plain, self._reference(owner))
        return await child.write(send, None)

    async def apply(
        self,
        obj: object,
        *,
        owner: object = None,
        adopt: bool = False,
        subresource: str | None = None,
        body: object = None,
    ) -> Object:
        """Create or update by server-side apply, taking over the fields that `obj` sets.

        With an `owner`, an object that somebody else wrote is refused, unless `adopt` is set.
        """
        if adopt and owner is None:
            raise TenureError("adopt=True needs an owner; give owner= too")
        _check_options(subresource, body, owner)
        plain, child = self._plain(obj), None
        if not isinstance(obj, dict):
            plain = without_nulls(plain)
        resource = await self._resource_of(plain)
        if owner is not None:
            child = Child(self._requests, resource, plain, self._reference(owner))
            plain = child.body
        _, path, metadata = await self._locate(plain, subresource)
        if subresource:
            sent = to_apply(plain, subresource) if body is None else to_plain(body)
            return await self._requests.write(resource, "PATCH", path, sent, APPLY_PATCH)
        was_read = metadata.get("uid") or metadata.get("resourceVersion")
        if was_read and self._copies.may_be_partial(resource, obj):
            await self._refuse_pruning_unseen(resource, path, obj, plain)
        plain = to_apply(plain)
        if child:
            child.body = self._placed(resource, plain) if resource.namespaced else plain
            return await child.apply(path, adopt=adopt)
        return await apply(self._requests, resource, path, plain)

    async def replace(
        self, obj: object, *, subresource: str | None = None, body: object = None
    ) -> Object:
        """Write `obj`, unless it has changed since it was read. Fields that it hides are kept."""
        _check_options(subresource, body, None)
        resource, path, metadata = await self._locate(obj, subresource)
        if body is not None:
            return await self._requests.write(resource, "PUT", path, to_plain(body))
        body = to_plain(obj)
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
        body, uid = to_plain(patch), metadata.get("uid")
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

    async def delete(self, obj: object, *, subresource: str | None = None) -> None:
        """Delete `obj`, and never a later object of its name. A missing object is no error."""
        resource, path, metadata = await self._locate(obj, subresource)
        options = {"propagationPolicy": "Background", "preconditions": {"uid": metadata.get("uid")}}
        if subresource:
            deletion = self._requests.send("DELETE", path, body=options)
        else:
            placed = self._placed(resource, {"metadata": metadata})
            deletion = self._requests.delete(resource, path, placed, options)
        await self._requests.unless_replaced(resource, deletion)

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

    async def _read(self, resource: Resource, path: str) -> Object | None:
        found = await self._requests.unless_gone(resource, self._requests.send("GET", path))
        is_object = found and found.get("kind") == resource.kind
        return self._copies.handed_out(found) if found and is_object else found


def _check_options(subresource: str | None, body: object, owner: object) -> None:
    if body is not None and not subresource:
        raise TenureError("body= is what is sent to a subresource; give subresource= too")
    if owner is not None and subresource:
        raise TenureError("a subresource has no owner; leave out owner= or subresource=")
