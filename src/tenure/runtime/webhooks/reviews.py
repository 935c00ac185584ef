"""Answering the API server's admission reviews with a user's functions."""

import asyncio
import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from tenure.errors import TenureError
from tenure.kube.errors import KubeError
from tenure.kube.listwatch import Selection
from tenure.kube.objects import finalizers_of
from tenure.kube.resources import CRDS, Object
from tenure.kube.selectors import surely_excludes
from tenure.runtime.cache.store import CacheUnusable, reader
from tenure.runtime.client.access import Access, Failure
from tenure.runtime.client.call import Call
from tenure.runtime.spec.declarations import Admission, Declarations
from tenure.runtime.types.convert import to_plain, to_type
from tenure.runtime.types.merging import ABSENT, Clash, Path, at, differences, restore
from tenure.runtime.webhooks.configurations import TIMEOUT, is_custom
from tenure.runtime.webhooks.conversion import explain
from tenure.runtime.webhooks.nesting import Folds
from tenure.runtime.webhooks.schemas import replaced
from tenure.text import printable

REPLICAS = ("spec", "replicas")


@dataclass(frozen=True)
class Request:
    """A webhook's `ctx.request`: who asks for what."""

    user: str
    groups: tuple[str, ...]
    dry_run: bool
    operation: str

    @classmethod
    def of(cls, request: Mapping[str, Any]) -> "Request":
        who = request.get("userInfo") or {}
        user, groups = who.get("username", ""), tuple(who.get("groups") or ())
        return cls(user, groups, bool(request.get("dryRun")), request.get("operation", ""))


def _refusal(message: str, code: int = 403, reason: str = "Forbidden") -> Object:
    return {"allowed": False, "status": {"code": code, "reason": reason, "message": message}}


async def admit(
    admission: Admission, declarations: Declarations, access: Access, folds: Folds, request: Object
) -> Object:
    """Return the `response` of an AdmissionReview."""
    call = Call(access, admission.name)
    reader.set(call.reads)
    try:
        call.request = Request.of(request)
        new, old = request.get("object"), request.get("oldObject")
        response: Object = {"allowed": True}
        if request.get("subResource") == "scale":
            response |= await _review_scale(admission, declarations, call, request)
        elif not _only_finalizers_differ(old, new, {c.finalizer for c in declarations.controllers}):
            folds.check(new)
            response |= _patch(new, await _judge(admission, call, new, old))
    except Exception as error:
        undecided = isinstance(error, CacheUnusable | KubeError)
        if isinstance(error, TenureError) and not undecided:
            response = _refusal(str(error))
        else:
            if not undecided:
                what = f"the webhook {call.name} failed on {request.get('name')}"
                call.failed(Failure(what, error))
            if admission.failure_policy == "Ignore":
                call.warnings.append(f"the webhook {call.name} was skipped: {explain(error)}")
                response = {"allowed": True}
            else:
                response = _refusal(explain(error), 500, "InternalError")
    # The API server drops a warning that has a control character.
    warnings = [printable(" ".join(each.split())) for each in call.warnings]
    return response | ({"warnings": warnings} if warnings else {})


async def _review_scale(
    admission: Admission, declarations: Declarations, call: Call, request: Object
) -> Object:
    """A Scale has nothing but a number, so judge the object as that number would leave it."""
    client, scale = call.access.client, request["object"]
    path: Path = REPLICAS
    resource = await call.access.discovery.named(admission.cache.resource)
    old = await client.request("GET", resource.path(request.get("namespace"), request["name"]))
    if surely_excludes(Selection(resource, None, admission.cache.labels), old):
        return {}
    if is_custom(resource.group):
        own = declarations.definition_of(admission.cache)
        crd = own.crd if own else await client.request("GET", CRDS.path(None, resource.name))
        versions = {each["name"]: each for each in crd["spec"]["versions"]}
        paths = at(versions[resource.version], ("subresources", "scale"))
        if paths is ABSENT:
            raise TenureError(f"{call.name} judges {resource.version}, which has no scale")
        path = tuple(paths["specReplicasPath"].split(".")[1:])
    asked = scale.get("spec", {}).get("replicas", 0)
    wanted = at(await _judge(admission, call, replaced(old, path, asked), old), path)
    return _patch(scale, scale if wanted == asked else replaced(scale, REPLICAS, wanted))


async def _judge(admission: Admission, call: Call, new: Object | None, old: Object | None) -> Any:
    """Return `new` as it is to be stored. A function that finds a cache empty waits for it."""
    deadline = asyncio.get_running_loop().time() + TIMEOUT - 2
    while True:
        full = {each for each in call.reads.stores if each.filled.is_set()}
        try:
            return await _ask(admission, call, new, old)
        except CacheUnusable:
            awaited = call.reads.stores - full
            if not awaited or any(each.failure for each in awaited):
                raise
        call.warnings.clear()
        try:
            async with asyncio.timeout_at(deadline):
                for store in awaited:
                    await store.filled.wait()
        except TimeoutError:
            raise CacheUnusable("the operator's caches are still filling; try again") from None


async def _ask(admission: Admission, call: Call, new: Object | None, old: Object | None) -> Any:
    try:
        obj = _copy(new, admission.cache.type)
    except msgspec.ValidationError as error:
        # Mutation comes before the schema's check, whose message is the better one.
        if admission.mutates and admission.has_schema:
            return new
        raise TenureError(f"the object does not fit its type: {error}") from None
    try:
        before = _copy(old, admission.cache.type)
    except msgspec.ValidationError:
        # Or nobody could ever repair an object that was stored before the type became stricter.
        before = None
    view = to_plain(obj) if admission.mutates else None
    result = await admission.function(call, obj, before)
    if not admission.mutates and result is not None and result is not True:
        raise TenureError(result if isinstance(result, str) else f"{call.name} refused it")
    if not (admission.mutates and new):
        return new
    try:
        return restore(new, view, to_plain(obj if result is None else result))
    except Clash as clash:
        raise TenureError(f"the webhook's type omits fields of the items in {clash}") from None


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


def _patch(whole: Object | None, wanted: Object) -> Object:
    if not whole or wanted is whole:
        return {}
    steps = [{"op": "remove", "path": f"/{key}"} for key in whole if key not in wanted]
    steps += [
        {"op": "add", "path": f"/{key}", "value": value}
        for key, value in wanted.items()
        if value != whole.get(key)
    ]
    encoded = base64.b64encode(msgspec.json.encode(steps)).decode()
    return {"patchType": "JSONPatch", "patch": encoded} if steps else {}
