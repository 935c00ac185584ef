"""Answering the API server's reviews with a user's functions."""

import base64
from typing import Any

import msgspec

from tenure.errors import TenureError
from tenure.kube.objects import finalizers_of, without_nulls
from tenure.kube.resources import Object
from tenure.runtime.cache.store import reader
from tenure.runtime.client.access import Access, Failure
from tenure.runtime.client.call import Call
from tenure.runtime.spec.declarations import Admission, Conversion, Declarations, name_of
from tenure.runtime.types.convert import to_plain, to_type
from tenure.runtime.types.merging import Clash, differences, restore

CONVERTIBLE = {"spec", "status", "metadata"}


async def admit(admission: Admission, access: Access, own: set[str], request: Object) -> Object:
    """Return the `response` of an AdmissionReview. `own` has the manager's finalizers."""
    new, old, call = request.get("object"), request.get("oldObject"), Call(access, admission.name)
    reader.set(call.reads)
    try:
        if _only_finalizers_differ(old, new, own):
            return {"allowed": True}
        return {"allowed": True} | await _judge(admission, call, new, old)
    except TenureError as error:
        status = {"code": 403, "reason": "Forbidden", "message": str(error)}
    except Exception as error:
        call.failed(Failure(f"the webhook {call.name} failed on {request.get('name')}", error))
        message = f"it raised {type(error).__name__}; see the operator's log"
        status = {"code": 500, "reason": "InternalError", "message": message}
    return {"allowed": False, "status": status}


async def _judge(
    admission: Admission, call: Call, new: Object | None, old: Object | None
) -> Object:
    try:
        obj = _copy(new, admission.cache.type)
    except msgspec.ValidationError as error:
        # Mutation comes before the schema's check, whose message is the better one.
        if admission.mutates and admission.has_schema:
            return {}
        raise TenureError(f"the object does not fit its type: {error}") from None
    try:
        before = _copy(old, admission.cache.type)
    except msgspec.ValidationError:
        # Or nobody could ever repair an object that was stored before the type became stricter.
        before = None
    view = to_plain(obj)
    result = await admission.function(call, obj, before)
    if not admission.mutates:
        if result is not None and result is not True:
            raise TenureError(result if isinstance(result, str) else f"{call.name} refused it")
        return {}
    return _patch(new, view, to_plain(obj if result is None else result)) if new else {}


def _copy(obj: Object | None, shape: Any) -> Any:
    plain = to_plain(obj)
    return to_type(plain, shape) if plain and shape else plain


def _only_finalizers_differ(old: Object | None, new: Object | None, own: set[str]) -> bool:
    """No rule may keep an object from being reconciled, cleaned up and deleted."""
    if not (old and new):
        return False
    changed = set(finalizers_of(old)) ^ set(finalizers_of(new))
    adopted = bool(changed) and changed <= own & set(finalizers_of(new))
    unimportant = {("metadata", "finalizers"), ("metadata", "managedFields")}
    exempt = adopted or "deletionTimestamp" in old["metadata"]
    return exempt and set(differences(old, new)) <= unimportant


def _patch(whole: Object, view: Object, edited: Object) -> Object:
    try:
        wanted = restore(whole, view, edited)
    except Clash as clash:
        raise TenureError(f"the webhook's type omits fields of the items in {clash}") from None
    steps = [{"op": "remove", "path": f"/{key}"} for key in whole if key not in wanted]
    steps += [
        {"op": "add", "path": f"/{key}", "value": value}
        for key, value in wanted.items()
        if value != whole.get(key)
    ]
    encoded = base64.b64encode(msgspec.json.encode(steps)).decode()
    return {"patchType": "JSONPatch", "patch": encoded} if steps else {}


async def _convert(step: Conversion, call: Call, obj: Object) -> Object:
    result = await step.function(call, _copy(obj, step.source.type))
    fields = to_plain({"spec": result} if isinstance(result, step.target.spec) else result)
    if not isinstance(fields, dict) or not {"spec"} <= fields.keys() <= CONVERTIBLE:
        raise TenureError(
            f"{name_of(step.function)} must return a {step.target.spec.__name__}, or a mapping "
            "with spec, and optionally status and metadata"
        )
    # The API server accepts no other change of the metadata.
    given = fields.pop("metadata", {})
    metadata = obj["metadata"] | {k: given[k] for k in ("labels", "annotations") if k in given}
    converted = obj | without_nulls(fields) | {"metadata": metadata}
    converted["apiVersion"] = step.target.resource.api_version
    to_type(converted, step.target.type)
    return dict(converted)


async def convert_all(declarations: Declarations, access: Access, request: Object) -> Object:
    """Return the `response` of a ConversionReview."""
    converted, call = [], Call(access, "conversion")
    try:
        for obj in request["objects"]:
            wanted = request["desiredAPIVersion"]
            for step in declarations.route(obj["kind"], obj["apiVersion"], wanted):
                obj = await _convert(step, call, obj)
            converted.append(obj)
    except Exception as error:
        call.failed(Failure("a conversion failed", error))
        plain = isinstance(error, TenureError | msgspec.ValidationError)
        message = (
            str(error) if plain else f"it raised {type(error).__name__}; see the operator's log"
        )
        return {"result": {"status": "Failure", "message": message}}
    return {"result": {"status": "Success"}, "convertedObjects": converted}
