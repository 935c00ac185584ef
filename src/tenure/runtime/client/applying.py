"""Server-side apply, and writing an object as the child of another."""

from collections.abc import Awaitable, Callable
from itertools import count

from tenure.errors import TenureError
from tenure.kube.client import APPLY_PATCH
from tenure.kube.errors import ApiError
from tenure.kube.objects import owners_of
from tenure.kube.resources import Object, Resource
from tenure.log import log
from tenure.runtime.client.ownership import check_claim, reference_to
from tenure.runtime.client.requests import Requests
from tenure.runtime.types.merging import bare

ATTEMPTS = 8
SERVER_SET = ("managedFields", "creationTimestamp", "generation")
# An apply that creates its object ignores the resourceVersion. No stored object has version 1, so
# an apply with this precondition can create an object and can never update one.
ONLY_IF_MISSING = {"resourceVersion": "1"}
# How OwnerReferencesPermissionEnforcement refuses a new reference, and a change to an old one.
BLOCKING_REFUSALS = ("cannot set blockOwnerDeletion", "cannot set an ownerRef")


def with_metadata(obj: Object, metadata: Object) -> Object:
    return obj | {"metadata": obj["metadata"] | metadata}


def to_apply(obj: Object, subresource: str | None = None) -> Object:
    """Leave out of an object that was read what the server keeps for itself."""
    kept = {key: value for key, value in obj["metadata"].items() if key not in SERVER_SET}
    if subresource != "status":
        return obj | {"metadata": kept}
    names = {key: kept[key] for key in ("name", "uid", "resourceVersion") if key in kept}
    return bare(obj) | {"metadata": names, "status": obj.get("status") or {}}


async def apply(requests: Requests, resource: Resource, path: str, body: Object) -> Object:
    """Apply as this controller, and prune what only the first release had applied."""
    writer = requests.writer

    async def send(body: Object, manager: str) -> tuple[Object, Object]:
        return await requests.write_as(manager, resource, "PATCH", path, body, APPLY_PATCH)

    try:
        answer, managed = await send(body, writer.name)
    except ApiError as error:
        if error.status != 422:
            raise
        found = await requests.unless_gone(resource, requests.current(resource, path))
        if not (found and writer.applied(found, legacy=True)):
            raise
        # A field of the first release may rule out a new field, so both must change at once.
        version = (await send(body, writer.lock))[0]["metadata"]["resourceVersion"]
        answer, managed = await send(with_metadata(body, {"resourceVersion": version}), writer.name)
    if writer.applied(managed, legacy=True):
        nothing = {key: body[key] for key in ("apiVersion", "kind")}
        nothing["metadata"] = {key: answer["metadata"][key] for key in ("name", "uid")}
        answer, _ = await send(nothing, writer.lock)
    return answer


class Child:
    """An object that is to be written with `owner` as its controller."""

    def __init__(self, requests: Requests, resource: Resource, body: Object, owner: Object) -> None:
        home, name, uid = (owner["metadata"].get(key) for key in ("namespace", "name", "uid"))
        if not uid:
            raise TenureError(f"the owner {name} has no uid; give an object that was read")
        # The garbage collector looks for a namespaced owner only in the child's own namespace.
        if home and not resource.namespaced:
            raise TenureError(
                f"{home}/{name} cannot own a {resource.kind}, which has no namespace; "
                "leave out owner=, and delete it in a finalizer"
            )
        if home and (body["metadata"].get("namespace") or home) != home:
            raise TenureError(f"{home}/{name} cannot own an object in another namespace")
        self.body = with_metadata(body, {"namespace": home}) if home else body
        self._requests = requests
        self._resource = resource
        self._uid = uid
        self._reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"]}
        self._reference |= {"name": name, "uid": uid, "controller": True}

    async def write(
        self, send: Callable[[Object], Awaitable[Object]], old: Object | None
    ) -> Object:
        """Send the body with its owner reference. `old` is the child as it is stored."""
        access, kind = self._requests.access, self._reference["kind"]
        right = f"block the deletion of a {kind} with a {self._resource.kind}"
        others = [each for each in owners_of(self.body) if each["uid"] != self._uid]
        blocks = old and (reference_to(self._uid, old) or {}).get("blockOwnerDeletion")
        if blocks or not access.lacks(right):
            blocking = self._reference | {"blockOwnerDeletion": True}
            try:
                return await send(
                    with_metadata(self.body, {"ownerReferences": [*others, blocking]})
                )
            except ApiError as error:
                if error.status != 403 or not any(t in error.message for t in BLOCKING_REFUSALS):
                    raise
            if not access.lacks(right):
                access.note_refusal(right)
                log.warning(
                    f"the cluster refuses blockOwnerDeletion, so a {kind} will not wait for its "
                    f"{self._resource.name}; grant update on its finalizers subresource, and "
                    f"delete on {self._resource.name}"
                )
        return await send(with_metadata(self.body, {"ownerReferences": [*others, self._reference]}))

    async def apply(self, path: str, *, adopt: bool) -> Object:
        """Check that we may own the child, and apply on condition that it has not changed since."""
        requests, resource = self._requests, self._resource
        cached = (
            each.decode() for each in requests.copies.entries(resource, self.body, whole=False)
        )
        old = next(cached, None)
        for attempt in count(1):
            # A cache has no managedFields, and so can only confirm a child that has its owner.
            if attempt > 1 or not (old and reference_to(self._uid, old)):
                old = await requests.unless_gone(resource, requests.current(resource, path))
            guard = ONLY_IF_MISSING
            if old:
                check_claim(old, self._uid, requests.writer, adopt=adopt)
                guard = {key: old["metadata"][key] for key in ("uid", "resourceVersion")}

            async def send(body: Object, guard: Object = guard) -> Object:
                metadata = guard | body["metadata"]
                return await apply(requests, resource, path, body | {"metadata": metadata})

            try:
                return await self.write(send, old)
            except ApiError as error:
                if not error.is_conflict(resource) or attempt == ATTEMPTS:
                    raise
        raise AssertionError
