"""Storing a status without erasing what its writer could not see."""

from dataclasses import dataclass
from itertools import count
from typing import Any

from tenure.errors import TenureError
from tenure.kube.client import JSON_PATCH
from tenure.kube.errors import ApiError
from tenure.kube.resources import Object, Resource
from tenure.runtime.client.ownership import manages
from tenure.runtime.client.requests import Requests
from tenure.runtime.types.convert import to_plain
from tenure.runtime.types.merging import ABSENT, Clash, at, merge, restore, seen_as

ATTEMPTS = 16


@dataclass
class StatusWrite:
    """One call of `set_status`. `copy` is the caller's object, and `reference` identifies it."""

    requests: Requests
    resource: Resource
    path: str
    copy: object
    reference: Object

    async def store(self, status: object) -> Object:
        """Merge the caller's edits into the stored status, on condition that it has not changed."""
        requests, resource, metadata = self.requests, self.resource, self.reference["metadata"]
        copies, uid, version = requests.copies, metadata.get("uid"), metadata.get("resourceVersion")
        plain = to_plain(status)
        whole = isinstance(self.copy, dict) and not copies.may_be_partial(resource, self.copy)
        if isinstance(status, dict) and isinstance(self.copy, dict) and not version:
            # The caller built the object by hand, so the status cannot be an edit of an older one.
            return await self._send(plain, None)
        known = None
        for entry in copies.entries(resource, self.reference, whole=True):
            if uid in (None, entry.uid) and entry.version >= int(version or 0):
                copies.note_entry(entry)
                known = entry.decode()
        base = copies.status_as_read(uid, version)
        if not known and whole and base is not ABSENT:
            known = {"metadata": metadata, "status": base}
        for attempt in count(1):
            now = known or await requests.current(resource, self.path, "status")
            if uid not in (None, now["metadata"]["uid"]):
                raise self._conflict("it was deleted, and another has its name")
            theirs = now.get("status") or {}
            if base is ABSENT:
                unchanged = version in (None, now["metadata"]["resourceVersion"])
                # A copy that shows no status has none that could be stale.
                unchanged = unchanged or (not whole and self._view(now) is None)
                # A status that is edited in place no longer shows what it was when it was read.
                if not (unchanged or theirs in ({}, plain, at(self.copy, ("status",)))):
                    raise self._conflict("it has changed since it was read")
                base = theirs
            view = ABSENT if whole else self._view(now | {"status": base})
            try:
                if not isinstance(status, dict) and status is not None:
                    seen = seen_as(type(status), base)
                    ours = restore(base, {} if seen is ABSENT else seen, plain, ("status",))
                    ours = _with_defaults(ours, plain)
                elif view is None:
                    if known and base.keys() - (plain or {}).keys():
                        now = await requests.current(resource, self.path, "status")
                        theirs = now.get("status") or {}
                    ours = self._beside_others(base, plain or {}, now)
                else:
                    ours = (
                        plain
                        if view is ABSENT
                        else _with_defaults(restore(base, view, plain), plain)
                    )
            except Clash as clash:
                raise unkeepable(clash) from None
            try:
                merged = merge(base, ours, theirs, ("status",))
            except Clash as clash:
                raise self._conflict(f"somebody else has changed {clash} too") from None
            try:
                answer = await self._send(merged, now["metadata"]["resourceVersion"])
            except ApiError as error:
                if not error.is_conflict(resource) or attempt == ATTEMPTS:
                    raise
                known = None
            else:
                copies.rebase(uid, version, ours)
                return answer
        raise AssertionError

    def _view(self, obj: Object) -> Any:
        """The status as the caller's copy shows it: ABSENT for all of it, and None for nothing."""
        body = self.reference | to_plain(self.copy)
        view = self.requests.copies.view(self.resource, self.copy, body, obj)
        return ABSENT if view is None else view.get("status")

    def _beside_others(self, base: Object, status: Object, now: Object) -> Object:
        """For a copy that shows no status: replace only the fields that this controller wrote."""
        is_me = self.requests.writer.is_me
        kept = {key: old for key, old in base.items() if not manages(now, ("status", key), is_me)}
        if isinstance(old := base.get("conditions"), list) and status.get("conditions"):
            types = [at(each, ("type",)) for each in status["conditions"]]
            others = [each for each in old if at(each, ("type",)) not in types]
            return kept | status | {"conditions": [*others, *status["conditions"]]}
        return kept | status

    async def _send(self, status: Any, version: str | None) -> Object:
        patch: list[Object] = [{"op": "add", "path": "/status", "value": status}]
        if version:
            patch.append({"op": "replace", "path": "/metadata/resourceVersion", "value": version})
        if uid := self.reference["metadata"].get("uid"):
            patch.insert(0, {"op": "test", "path": "/metadata/uid", "value": uid})
        path = f"{self.path}/status"
        return await self.requests.write(self.resource, "PATCH", path, patch, JSON_PATCH)

    def _conflict(self, why: str) -> ApiError:
        what = f"{self.resource.kind} {self.reference['metadata']['name']}"
        message = f"cannot set the status of the {what}: {why}; read it again"
        return ApiError(409, {"reason": "Conflict", "message": message})


def _with_defaults(restored: Any, given: Any) -> Any:
    """Add back values that equal their type's default: they look unedited, but must be stored."""
    if not (isinstance(restored, dict) and isinstance(given, dict)):
        return restored
    stated = {key: value for key, value in given.items() if value is not None}
    return stated | {key: _with_defaults(value, given.get(key)) for key, value in restored.items()}


def unkeepable(clash: Clash) -> TenureError:
    return TenureError(
        f"the type of this object omits fields of the items in {clash}, which the write would "
        "erase; use ctx.kube.patch, or edit what ctx.kube.fresh returns"
    )
