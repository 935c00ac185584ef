"""Storing a status without erasing what its writer could not see."""

from dataclasses import replace
from typing import Any

from tenure.errors import TenureError
from tenure.kube.client import JSON_PATCH
from tenure.kube.errors import ApiError
from tenure.kube.resources import Object, Resource
from tenure.runtime.client.call import Target
from tenure.runtime.client.ownership import manages
from tenure.runtime.client.requests import Requests, conditional, version_of
from tenure.runtime.client.unchanged import equal
from tenure.runtime.types.convert import to_plain
from tenure.runtime.types.merging import ABSENT, Clash, at, merge, restore, seen_as
from tenure.runtime.types.views import WHOLE, View, agreed, is_metadata_only

STATUS = ("status",)


async def set_status(requests: Requests, target: Target, copy: object, status: object) -> Object:
    """Write the status subresource, or the object itself if its CRD has no such subresource."""
    access, resource = requests.call.access, target.resource
    # Discovery has the last word each time, since a CRD that gains the subresource ignores a status
    # in the object.
    right = f"use {resource.name}/status"
    if not access.lacks(right) or await _has_subresource(requests, resource):
        try:
            return await StatusWrite(requests, target, copy, status).store()
        except ApiError as error:
            if error.status not in (403, 404) or await _has_subresource(requests, resource):
                raise
    access.note_refusal(right)
    try:
        return await StatusWrite(requests, replace(target, subresource=None), copy, status).store()
    except ApiError as error:
        if 'unknown field "status"' not in error.message:
            raise
        raise TenureError(
            f"a {resource.kind} has no status, neither as a subresource nor in its schema; add one "
            "to its CRD, which status= does for manager.crd"
        ) from None


async def _has_subresource(requests: Requests, resource: Resource) -> bool:
    served = await requests.send("GET", resource.path().rpartition("/")[0])
    return any(each["name"] == f"{resource.plural}/status" for each in served["resources"])


class StatusWrite:
    """One call of `set_status`: the difference between `status` and what `copy` was read with."""

    def __init__(self, requests: Requests, target: Target, copy: object, status: object) -> None:
        self._requests, self._readings = requests, requests.call.readings
        self._target, self._copy, self._status = target, copy, status
        self._plain, self._views = to_plain(status), requests.call.views(target, copy)
        self._base = self._readings.status_as_read(target.uid, target.version)

    async def store(self) -> Object:
        target = self._target
        if isinstance(self._status, dict) and isinstance(self._copy, dict) and not target.version:
            # The caller built the object by hand, so the status cannot be an edit of an older one.
            return await self._requests.write(target, "PATCH", self._patch(self._plain), JSON_PATCH)
        return await self._requests.at_latest(target, self._write, enough=self._is_enough)

    def _is_enough(self, known: Object) -> bool:
        """A type is laid over the whole object, and a whole mapping needs only the status."""
        whole = "kind" in known and not is_metadata_only(known)
        return whole or ("status" in known and self._views == {WHOLE})

    async def _write(self, now: Object | None) -> Object:
        requests, target = self._requests, self._target
        if not now:
            raise self._refusal(404, "NotFound", "it was deleted")
        if target.uid not in (None, now["metadata"]["uid"]):
            raise self._refusal(409, "Conflict", "it was deleted, and another has its name")
        blind = any(self._shown(view, now) is None for view in self._views)
        if self._base is ABSENT:
            self._base = theirs = now.get("status") or {}
            # A copy that shows no status has none that could be stale.
            unchanged = blind or target.version in (None, version_of(now))
            # A status that is edited in place no longer shows what it was when it was read.
            if not (unchanged or theirs in ({}, self._plain, at(self._copy, STATUS))):
                self._base = ABSENT
                raise self._refusal(409, "Conflict", "it has changed since it was read")
        drops = blind and self._base.keys() - (self._plain or {}).keys()
        if drops and "managedFields" not in now["metadata"]:
            now = await requests.current(target) or now
        ours = agreed(self._views, lambda view: self._edited(view, now))
        try:
            merged = merge(self._base, ours, now.get("status") or {}, STATUS)
        except Clash as clash:
            raise self._refusal(409, "Conflict", f"somebody else has changed {clash} too") from None
        if "kind" in now and equal(merged, now.get("status", {})):
            # Whatever has been stored since would be kept by the merge, so nothing is to be sent.
            requests.call.leading().check()
            now["metadata"].pop("managedFields", None)
            answer = self._readings.note(target.resource, now)
        else:
            patch = conditional(self._patch(merged), now)
            answer = await requests.write_once(target, "PATCH", patch, JSON_PATCH)
        self._readings.rebase(target.uid, target.version, ours)
        return answer

    def _shown(self, view: View, obj: Object) -> Any:
        """The status as a copy shows it: ABSENT for all of it, and None for nothing."""
        return ABSENT if view == WHOLE else view.of(obj).get("status")

    def _edited(self, view: View, now: Object) -> Any:
        """The whole status that the caller means, as an edit of the one that was read."""
        base, plain = self._base, self._plain
        if not isinstance(self._status, dict | None):
            seen = seen_as(type(self._status), base)
            return _with_defaults(
                restore(base, {} if seen is ABSENT else seen, plain, STATUS), plain
            )
        if (shown := self._shown(view, now | {"status": base})) is None:
            return self._beside_others(plain or {}, now)
        return plain if shown is ABSENT else _with_defaults(restore(base, shown, plain), plain)

    def _beside_others(self, status: Object, now: Object) -> Object:
        """For a copy that shows no status: replace only the fields that this controller wrote."""
        base, is_me = self._base, self._requests.call.writer.is_me
        kept = {key: old for key, old in base.items() if not manages(now, ("status", key), is_me)}
        if isinstance(old := base.get("conditions"), list) and status.get("conditions"):
            types = [at(each, ("type",)) for each in status["conditions"]]
            others = [each for each in old if at(each, ("type",)) not in types]
            return kept | status | {"conditions": [*others, *status["conditions"]]}
        return kept | status

    def _patch(self, status: Any) -> list[Object]:
        return [*same_uid(self._target), {"op": "add", "path": "/status", "value": status}]

    def _refusal(self, status: int, reason: str, why: str) -> ApiError:
        resource, advice = self._target.resource, "; read it again" * (status == 409)
        message = f"cannot set the status of the {resource.kind} {self._target.name}: {why}{advice}"
        details = {"kind": resource.plural}
        return ApiError(status, {"reason": reason, "message": message, "details": details})


def same_uid(target: Target) -> list[Object]:
    """The step that keeps a JSON patch off a later object of the same name."""
    return [{"op": "test", "path": "/metadata/uid", "value": target.uid}] if target.uid else []


def _with_defaults(restored: Any, given: Any) -> Any:
    """Add back values that equal their type's default: they look unedited, but must be stored."""
    if not (isinstance(restored, dict) and isinstance(given, dict)):
        return restored
    stated = {key: value for key, value in given.items() if value is not None}
    return stated | {key: _with_defaults(value, given.get(key)) for key, value in restored.items()}
