"""Reading from the API server, in the form in which a cache shows its objects."""

from typing import Any

import msgspec

from tenure.kube.decoding import unread
from tenure.kube.discovery import NotServed
from tenure.kube.objects import key_of
from tenure.kube.resources import Object, Resource
from tenure.runtime.client.call import Call
from tenure.runtime.spec.declarations import CacheSpec
from tenure.runtime.types.convert import load
from tenure.runtime.types.views import WHOLE, View, as_metadata


async def discover(call: Call, spec: CacheSpec) -> Resource | None:
    """None for an optional cache whose CRD is not installed."""
    try:
        return await call.access.discovery.named(spec.resource)
    except NotServed:
        if spec.optional:
            return None
        raise


def hand_out(call: Call, spec: CacheSpec, resource: Resource, whole: Object) -> Any:
    """Return `whole` as `spec` shows it, and remember what a write of that copy must keep."""
    view, metadata = View(spec.type, spec.metadata_only), whole["metadata"]
    if view == WHOLE:
        return call.readings.note(resource, whole)
    call.readings.views[resource.name].add(view)
    metadata.pop("managedFields", None)
    json = msgspec.json.encode(as_metadata(whole) if spec.metadata_only else whole)
    if not spec.metadata_only and {"uid", "resourceVersion"} <= metadata.keys():
        status = msgspec.json.encode({"status": whole.get("status")})
        call.readings.note_status(metadata["uid"], metadata["resourceVersion"], status)
    try:
        if spec.type and (why := unread(json)):
            raise msgspec.ValidationError(why)
        return msgspec.json.decode(json, type=spec.type or Any, dec_hook=load)
    except msgspec.ValidationError as error:
        # The reason can quote a value.
        why = "" if resource.name == "secrets" else f": {error}"
        raise msgspec.ValidationError(
            f"the {resource.kind} {key_of(whole)} does not fit its type{why}; correct it, or read "
            f'it as a mapping by giving "{spec.resource}"'
        ) from None
