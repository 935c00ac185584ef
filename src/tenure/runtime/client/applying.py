"""Server-side apply, and writing an object as the child of another."""

import base64
from collections.abc import Awaitable, Callable

import msgspec

from tenure.errors import TenureError
from tenure.kube.client import MERGE_PATCH
from tenure.kube.decoding import shallow, unread
from tenure.kube.errors import ApiError
from tenure.kube.objects import owners_of
from tenure.kube.resources import Object, Resource
from tenure.log import log
from tenure.runtime.client.access import Access
from tenure.runtime.client.adoption import handed_over
from tenure.runtime.client.call import Call, Target
from tenure.runtime.client.ownership import check_claim, omitted, reference_to
from tenure.runtime.client.requests import Requests, conditional, version_of
from tenure.runtime.client.unchanged import would_change
from tenure.runtime.client.upgrade import apply_and_prune
from tenure.runtime.types.views import WHOLE, bare

SERVER_SET = ("managedFields", "creationTimestamp", "generation")
# How OwnerReferencesPermissionEnforcement refuses a new reference, and a change to an old one.
BLOCKING_REFUSALS = ("cannot set blockOwnerDeletion", "cannot set an ownerRef")


def with_metadata(obj: Object, metadata: Object) -> Object:
    return obj | {"metadata": obj["metadata"] | metadata}


def to_apply(obj: Object, subresource: str | None = None) -> Object:
    """Return the fields of `obj` that an apply is to own, in the form in which they are stored."""
    kept = {key: value for key, value in obj["metadata"].items() if key not in SERVER_SET}
    if subresource == "status":
        names = {key: kept[key] for key in ("name", "uid", "resourceVersion") if key in kept}
        return bare(obj) | {"metadata": names, "status": obj.get("status") or {}}
    body, texts = obj | {"metadata": kept}, obj.get("stringData")
    # The server moves `stringData` into `data`, where nobody owns it and so no apply removes it.
    if (obj["apiVersion"], obj["kind"]) == ("v1", "Secret") and isinstance(texts, dict):
        if wrong := [key for key, text in texts.items() if not isinstance(text, str)]:
            raise TenureError(f"stringData.{wrong[0]} of a Secret is not a string; give one")
        encoded = {key: base64.b64encode(text.encode()).decode() for key, text in texts.items()}
        body["data"] = (body.get("data") or {}) | encoded
        del body["stringData"]
    return body


class Owner:
    """The object that a child is to be written with as its controller."""

    def __init__(self, access: Access, owner: Object, resource: Resource, child: Object) -> None:
        home, name, uid = (owner["metadata"].get(key) for key in ("namespace", "name", "uid"))
        if not uid:
            raise TenureError(f"the owner {name} has no uid; give an object that was read")
        # The garbage collector looks for a namespaced owner only in the child's own namespace.
        if home and not resource.namespaced:
            raise TenureError(
                f"{home}/{name} cannot own a {resource.kind}, which has no namespace; "
                "leave out owner=, and delete it in a finalizer"
            )
        if home and (child["metadata"].get("namespace") or home) != home:
            raise TenureError(f"{home}/{name} cannot own an object in another namespace")
        self.child = with_metadata(child, {"namespace": home}) if home else child
        self.uid, self._access, self._resource = uid, access, resource
        self._reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"]}
        self._reference |= {"name": name, "uid": uid, "controller": True}
        self._right = f"block the deletion of a {owner['kind']} with a {resource.kind}"

    async def write(
        self, send: Callable[[Object], Awaitable[Object]], body: Object, old: Object | None
    ) -> Object:
        """Send `body` with the owner reference. `old` is the child as it is stored."""
        access, kind = self._access, self._reference["kind"]
        right = self._right
        if self._blocks(old):
            try:
                return await send(self._with_reference(body, blocking=True))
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
        return await send(self._with_reference(body, blocking=False))

    def referred_to(self, body: Object, old: Object) -> Object:
        """Return what `write` would send first."""
        return self._with_reference(body, blocking=self._blocks(old))

    def _blocks(self, old: Object | None) -> bool:
        blocks = old and (reference_to(self.uid, old) or {}).get("blockOwnerDeletion")
        return bool(blocks) or not self._access.lacks(self._right)

    def _with_reference(self, body: Object, *, blocking: bool) -> Object:
        others = [each for each in owners_of(body) if each["uid"] != self.uid]
        reference = self._reference | ({"blockOwnerDeletion": True} if blocking else {})
        return with_metadata(body, {"ownerReferences": [*others, reference]})


async def apply(
    requests: Requests, target: Target, body: Object, owner: Owner | None, *, adopt: bool
) -> Object:
    call, writer = requests.call, requests.call.writer
    applied = None
    if owner and (child := _cached_child(call, target, owner)):
        stored, applied = child
        if not would_change(owner.referred_to(body, stored), stored, applied):
            call.leading().check()
            return call.readings.note(target.resource, stored)
    adopt = adopt and not applied

    async def write(old: Object | None) -> Object:
        async def send(body: Object) -> Object:
            return await apply_and_prune(requests, target, conditional(body, old))

        if not owner:
            return await send(body)
        if old:
            what = f"the {target.resource.kind} {target.name}"
            check_claim(what, old, owner.uid, writer, adopt=adopt)
        if not (old and adopt) or writer.applied(old):
            return await owner.write(send, body, old)
        metadata: Object = {"managedFields": handed_over(old, body, owner.uid, writer)}
        metadata |= {"uid": target.uid, "resourceVersion": target.version}
        patch = conditional({"metadata": metadata}, old)
        old = await requests.write_once(target, "PATCH", patch, MERGE_PATCH)
        return await owner.write(
            send, with_metadata(body, {"resourceVersion": version_of(old)}), old
        )

    # A cache has no other writers' managedFields, so it can only confirm a child that is ours.
    enough = (lambda old: not adopt and reference_to(owner.uid, old)) if owner else None
    again = not target.version
    # A cache of children knows nothing of an object that has no owner.
    watched = call.access.informers.of(target.resource)
    creates = bool(owner) or any(not each.selection.owned_by for each in watched)
    return await requests.at_latest(target, write, enough=enough, creates=creates, again=again)


def _cached_child(call: Call, target: Target, owner: Owner) -> tuple[Object, Object] | None:
    """Return a child of the reconciled object, and what this controller has applied to it.

    The cache may trail. But only a cache of `owns` is asked, so whatever it has yet to show will
    bring the owner back, and no drift is missed.
    """
    if not call.identity or call.identity["metadata"]["uid"] != owner.uid:
        return None
    for store in call.children:
        entry = store.entries.get(target.key)
        if entry and entry.applied and store.resource == target.resource:
            ours = call.writer.applied(
                {"metadata": {"managedFields": msgspec.json.decode(entry.applied)}}
            )
            stored = entry.partial()
            current = [each["manager"] for each in ours] == [call.writer.name]
            if current and reference_to(owner.uid, stored) and not unread(shallow(entry.json)):
                return stored, ours[0]
    return None


async def refuse_pruning_unseen(
    requests: Requests, target: Target, copy: object, body: Object
) -> None:
    """Refuse an apply that would prune a field of ours only because `copy` hides that field."""
    views = requests.call.views(target, copy) - {WHOLE}
    whole = await requests.current(target) if views else None
    for entry in requests.call.writer.applied(whole) if whole else ():
        fields = entry.get("fieldsV1") or {}
        hidden = {path for view in views for path in omitted(fields, whole, view.of(whole or {}))}
        if lost := hidden & {*omitted(fields, whole, body)}:
            raise TenureError(
                f"this copy of the {target.resource.kind} {target.name} does not show "
                f"{'.'.join(min(lost))}, which applying it would erase; use ctx.kube.patch, or "
                "apply an object with every field that this controller wants"
            )
