"""The requests of one call. No write replaces a version that this replica has not seen.

A request can be held up on its way, and arrive after a newer write or after its term. So each write
is conditional on the latest version that is known, and one that meets a newer version is sent again
from that. The condition also tells exactly which change a write has made.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from tenure.kube.client import APPLY_PATCH, JSON, MERGE_PATCH
from tenure.kube.errors import ApiError
from tenure.kube.objects import finalizers_of
from tenure.kube.resources import NAMESPACES, Object, Resource
from tenure.runtime.cache.entry import Entry, rank
from tenure.runtime.client.call import Call, Target
from tenure.runtime.client.writes import Step, Write

# A write that creates its object ignores the resourceVersion. No stored object has version 1, so
# a write with this precondition can create an object and can never update one.
NO_VERSION = "1"
VERSION_PATH = "/metadata/resourceVersion"
# JSON may hold these characters unescaped, but YAML refuses them or reads them as line breaks.
NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
UNKNOWN_FIELD = re.compile(r'unknown field "([\w.]+)"|\.([\w.]+): field not declared in schema')

# Whether the write under way is sent again if it meets a newer version.
resends = ContextVar("tenure_resends", default=False)


class Requests:
    """Sends what a `Call` asks for, and shows each write's result in the caches at once."""

    def __init__(self, call: Call) -> None:
        self.call, self._access = call, call.access

    async def send(
        self, method: str, path: str, resource: Resource | None = None, **options: Any
    ) -> Object:
        """`resource` is what a write is known to change."""
        access, call = self._access, self.call
        async with access.slots.take():
            if writing := method != "GET":
                call.leading().check()
            with call.barrier.sending(resource) if writing else nullcontext():
                if call.bookkeeping:
                    return await access.client.request(method, path, **options)
                return await access.taps.request(access.client, method, path, **options)

    async def read(self, target: Target) -> Object | None:
        return await _unless_gone(target, self.send("GET", target.path))

    async def current(self, target: Target) -> Object | None:
        """Read an object on behalf of a write. A role that may only patch reads by a dry run."""
        whole = partial(self.send, "GET", replace(target, subresource=None).path)
        options: Object = {"body": {}, "content_type": MERGE_PATCH, "params": {"dryRun": "All"}}
        dry_run = partial(self.send, "PATCH", target.path, target.resource, **options)
        # A right can depend on the object's name and namespace, so a refusal only sets the order.
        lacks = self._access.lacks(right := f"get {target.resource.name}")
        first, second = (dry_run, whole) if lacks else (whole, dry_run)
        try:
            return await _unless_gone(target, first())
        except ApiError as error:
            if error.status != 403:
                raise
        if not lacks:
            self._access.note_refusal(right)
        return await _unless_gone(target, second())

    def known(self, target: Target) -> list[Object]:
        """What this replica has seen of the object since the caller's copy, the newest first."""
        found = [entry.partial() for entry in self._entries(target)]
        found += filter(None, [self.call.readings.latest(target.resource, target.key)])
        if target.version:
            found.append({"metadata": {"uid": target.uid, "resourceVersion": target.version}})
        recent = [each for each in found if _is_since(target.version, version_of(each))]
        same = [each for each in recent if target.uid in (None, each["metadata"]["uid"])]
        return sorted(same, key=lambda each: rank(version_of(each)), reverse=True)

    async def at_latest(
        self,
        target: Target,
        write: Callable[[Object | None], Awaitable[Object]],
        *,
        enough: Callable[[Object], object] | None = None,
        creates: bool = False,
        again: bool = True,
    ) -> Object:
        """Call `write` with the object as last seen, and again with each version that refuses it.

        None stands for a missing object. What was seen may be no more than a version, so a write
        that needs more says what is `enough`. One that `creates` takes a cache's word for None.
        One that names a version of its own gains nothing by being sent `again`.
        """

        async def read() -> Object | None:
            try:
                return await self.current(target)
            except ApiError as error:
                if error.status != 403 or enough:
                    raise
                # A role that may delete and nothing else cannot learn a version.
                return {"metadata": {}}

        async with self._access.turns.setdefault((target.resource, target.key), asyncio.Lock()):
            known = self.known(target)
            old = next(filter(enough, known), None)
            if not old and (known or not creates or not self._access.informers.of(target.resource)):
                old = await read()
            while True:
                before = resends.set(again)
                try:
                    return await write(old)
                except ApiError as error:
                    if not (again and error.is_conflict(target.resource)):
                        raise
                    refused, old = old, await read()
                    if version_of(refused) == version_of(old):
                        raise
                finally:
                    resends.reset(before)

    async def write(self, target: Target, method: str, body: Any, kind: str = JSON) -> Object:
        """Change an object, on the body's own condition or else at its latest version."""
        if _precondition(body):
            return await self.write_once(target, method, body, kind)

        async def write(old: Object | None) -> Object:
            return await self.write_once(target, method, conditional(body, old), kind)

        return await self.at_latest(target, write)

    async def write_once(
        self, target: Target, method: str, body: Any, kind: str = JSON, *, strict: bool = True
    ) -> Object:
        answer = await self.write_as(self.call.writer.name, target, method, body, kind, strict)
        (answer.get("metadata") or {}).pop("managedFields", None)
        return answer

    async def write_as(
        self, manager: str, target: Target, method: str, body: Any, kind: str, strict: bool = True
    ) -> Object:
        """Write as a field manager. The answer still has its managedFields."""
        params = {"fieldManager": manager, "fieldValidation": "Strict" if strict else "Warn"}
        resource, path, sent = target.resource, target.path, body
        if kind == APPLY_PATCH:
            params["force"], sent = "true", _as_yaml(body)
        try:
            answer = await self.send(
                method, path, resource, body=sent, content_type=kind, params=params
            )
        except ApiError as error:
            if resource.name == "secrets" and error.status in (400, 422, 500):
                raise _without_values(error, path) from None
            # The server quotes the whole object before it names the field.
            if misspelt := error.message.partition("strict decoding error: ")[2]:
                raise ApiError(error.status, error.body | {"message": misspelt}) from None
            raise
        self._take_in(target, method, body, _precondition(body), answer)
        if answer.get("kind") == resource.kind:
            self.call.readings.note(resource, answer)
        return answer

    async def remove(self, target: Target, send: Callable[[Object], Awaitable[Object]]) -> None:
        """Have `send` remove an object on preconditions, unless it is gone or replaced."""

        async def write(old: Object | None) -> Object:
            uid = (old["metadata"].get("uid") or target.uid) if old else None
            if not old or target.uid not in (None, uid):
                return {}
            return await send({"uid": uid, "resourceVersion": version_of(old)})

        await _unless_gone(target, self.at_latest(target, write))

    async def delete(self, target: Target, preconditions: Object) -> Object:
        options = {"propagationPolicy": "Background", "preconditions": preconditions}
        answer = await self.send("DELETE", target.path, target.resource, body=options)
        if not target.subresource:
            self.call.readings.forget(target.resource, target.key)
            self._take_in(target, "DELETE", None, preconditions["resourceVersion"], answer)
        return answer

    def _take_in(
        self, target: Target, method: str, body: Any, before: str | None, answer: Object
    ) -> None:
        """Record what a write has changed, and show it in the caches."""
        metadata, informers = (
            answer.get("metadata") or {},
            self._access.informers.of(target.resource),
        )
        is_object, after = answer.get("kind") == target.resource.kind, version_of(answer)
        uid = metadata.get("uid") or (method == "DELETE" and answer.get("details", {}).get("uid"))
        if (method == "DELETE" and "deletionTimestamp" not in metadata) or (
            is_object and _has_gone(answer)
        ):
            after = None
        before = None if before == NO_VERSION else before
        # Some kinds, such as reviews, are answered and never stored.
        step = Step(uid, before, after) if uid and informers and before != after else None
        name = metadata.get("name") or target.name or ""
        if self.call.identity:
            self.call.writes.append(Write(target.resource, name, method, target.path, body, step))
        if step and not after:
            self.call.barrier.removed(target.resource, target.key, before)
        else:
            self.call.barrier.wrote(target.resource, target.key, answer, after)
        for entry in self._entries(target, whole=True):
            self.call.readings.note_status(entry.uid, entry.resource_version, entry.json)
        for informer in informers:
            if step and not after:
                informer.deleted(target.key, step.uid)
            elif is_object and uid and after:
                informer.wrote(answer)

    def _entries(self, target: Target, *, whole: bool = False) -> Iterator[Entry]:
        for informer in self._access.informers.of(target.resource):
            entry = informer.entries.get(target.key)
            if entry and not (whole and informer.selection.metadata_only):
                yield entry


def version_of(obj: Object | None) -> str | None:
    return (obj.get("metadata") or {}).get("resourceVersion") if obj else NO_VERSION


def conditional(body: Any, old: Object | None) -> Any:
    """Return `body` with the precondition that the object is still `old`, unless it has its own."""
    if not (version := version_of(old)):
        return body
    if isinstance(body, list):
        return [*body, {"op": "replace", "path": VERSION_PATH, "value": version}]
    # Without the uid, an apply would bring back an object that has been deleted since.
    uid = {"uid": old["metadata"]["uid"]} if old and old["metadata"].get("uid") else {}
    return body | {"metadata": uid | {"resourceVersion": version} | _named(body)}


def _named(body: Object) -> Object:
    """The body's metadata, without a uid or a version that its type has left empty."""
    metadata = body.get("metadata") or {}
    return {k: v for k, v in metadata.items() if v or k not in ("uid", "resourceVersion")}


def _precondition(body: Any) -> str | None:
    if isinstance(body, list):
        return next((op.get("value") for op in body if op.get("path") == VERSION_PATH), None)
    return version_of(body) if body and isinstance(body, dict) else None


def _is_since(oldest: str | None, version: str | None) -> bool:
    """An aggregated API's versions need not be numbers, and then they have no order."""
    return oldest in (None, version) or 0 < rank(oldest) <= rank(version)


def _has_gone(obj: Object) -> bool:
    """Whether a write has removed the last thing that held a deleted object."""
    held = finalizers_of(obj) or (obj["kind"] == NAMESPACES.kind and obj["spec"].get("finalizers"))
    return obj["metadata"].get("deletionGracePeriodSeconds") == 0 and not held


async def _unless_gone(target: Target, request: Awaitable[Object]) -> Object | None:
    try:
        return await request
    except ApiError as error:
        if error.is_missing(target.resource):
            return None
        raise


def _as_yaml(body: Object) -> msgspec.Raw:
    """Encode `body` as JSON that is valid YAML too, because the server parses an apply as YAML."""
    text = msgspec.json.encode(body).decode()
    return msgspec.Raw(NOT_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode())


def _without_values(error: ApiError, path: str) -> ApiError:
    """Replace the server's reason for refusing a Secret, which can quote the Secret's data."""
    fields = [cause["field"] for cause in error.details.get("causes") or [] if "field" in cause]
    misspelt = ["".join(found) for found in UNKNOWN_FIELD.findall(error.message)]
    fields = [f"the spelling of {name}" for name in misspelt] or fields
    message = f"a write to {path} was refused, in words that may quote the Secret; check " + (
        ", ".join(fields) or "that its values are strings, and base64 under data"
    )
    return ApiError(error.status, {"reason": error.reason, "message": message}, error.retry_after)
