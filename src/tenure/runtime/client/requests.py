"""The requests of one reconcile, on which `ctx.kube` builds its guarded writes."""

import re
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from tenure.concurrency import Slots
from tenure.errors import TenureError
from tenure.kube.client import APPLY_PATCH, JSON, MERGE_PATCH, Client
from tenure.kube.discovery import Discovery
from tenure.kube.errors import ApiError
from tenure.kube.objects import finalizers_of, key_of
from tenure.kube.resources import NAMESPACES, Object, Resource
from tenure.runtime.cache.informers import Informers
from tenure.runtime.cache.store import Cache
from tenure.runtime.client.ownership import Writer
from tenure.runtime.client.readings import Copies
from tenure.runtime.client.writes import Write

# JSON may hold these characters unescaped, but YAML refuses them or reads them as line breaks.
NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
REFUSAL_MEMORY = 600.0
UNKNOWN_FIELD = re.compile(r'unknown field "([\w.]+)"|\.([\w.]+): field not declared in schema')


@dataclass(frozen=True)
class ClusterAccess:
    """The client, discovery and informers that a manager's reconciles and hooks all share."""

    client: Client
    discovery: Discovery
    informers: Informers
    # The manager's lock, as NAMESPACE/NAME.
    lock: str = ""
    slots: Slots = field(default_factory=Slots)
    _refused: dict[str, float] = field(default_factory=dict, init=False)

    def note_refusal(self, right: str) -> None:
        """Do without an optional right for a while, in place of asking for it on every write."""
        self._refused[right] = time.monotonic() + REFUSAL_MEMORY

    def lacks(self, right: str) -> bool:
        return right in self._refused and time.monotonic() < self._refused[right]


class Requests:
    """The requests of one reconcile or hook.

    `check` is called just before each write, and raises if the term is over. Without it, nothing
    may be written. The answer to a write goes into the caches, so that the next reconcile does not
    see what the write replaced.
    """

    def __init__(
        self,
        access: ClusterAccess,
        check: Callable[[], None] | None,
        writer: Writer,
        caches: Callable[[], Iterable[Cache[Any]]],
        subject_uid: str = "",
    ) -> None:
        self.access = access
        self.writer = writer
        self.copies = Copies(access.informers, caches)
        # Empty for a hook, which may go on writing for a whole term.
        self.writes: list[Write] = []
        self._check = check
        self._subject_uid = subject_uid

    def check(self) -> None:
        if not self._check:
            raise no_term()
        self._check()

    def check_if_leading(self) -> None:
        if self._check:
            self._check()

    async def send(self, method: str, path: str, **options: Any) -> Object:
        async with self.access.slots.take():
            if method != "GET":
                self.check()
            return await self.access.client.request(method, path, **options)

    async def unless_gone(self, resource: Resource, request: Awaitable[Object]) -> Object | None:
        try:
            return await request
        except ApiError as error:
            if error.is_missing(resource):
                return None
            raise

    async def unless_replaced(self, resource: Resource, removal: Awaitable[Object]) -> None:
        """Wait for a removal. An object that is gone, or has a new uid, is no error."""
        try:
            await self.unless_gone(resource, removal)
        except ApiError as error:
            if not error.is_conflict(resource):
                raise

    async def current(self, resource: Resource, path: str, subresource: str = "") -> Object:
        """Read an object on behalf of a patch. A role that may only patch reads by a dry run."""
        if not self.access.lacks(right := f"get {resource.name}"):
            try:
                return await self.send("GET", path)
            except ApiError as error:
                if error.status != 403:
                    raise
        path, params = "/".join(filter(None, [path, subresource])), {"dryRun": "All"}
        if not self.access.lacks(right):
            self.access.note_refusal(right)
        return await self.send("PATCH", path, body={}, content_type=MERGE_PATCH, params=params)

    async def write(
        self,
        resource: Resource,
        method: str,
        path: str,
        body: Any,
        kind: str = JSON,
        *,
        strict: bool = True,
    ) -> Object:
        name = self.writer.name
        return (await self.write_as(name, resource, method, path, body, kind, strict=strict))[0]

    async def write_as(
        self,
        manager: str,
        resource: Resource,
        method: str,
        path: str,
        body: Any,
        kind: str,
        *,
        strict: bool = True,
    ) -> tuple[Object, Object]:
        """Write as a field manager. Return the answer, and a stub with its managedFields."""
        params = {"fieldManager": manager, "fieldValidation": "Strict" if strict else "Warn"}
        sent, positions = body, [each.position for each in self.access.informers.of(resource)]
        if kind == APPLY_PATCH:
            params["force"], sent = "true", _as_yaml(body)
        try:
            answer = await self.send(method, path, body=sent, content_type=kind, params=params)
        except ApiError as error:
            if resource.name == "secrets" and error.status in (400, 422, 500):
                raise _without_values(error, path) from None
            # The server quotes the whole object before it names the field.
            if misspelt := error.message.partition("strict decoding error: ")[2]:
                raise ApiError(error.status, error.body | {"message": misspelt}) from None
            raise
        managed, metadata = None, answer.get("metadata") or {}
        write = Write(resource, metadata.get("name", ""), method, path, kind, body)
        if self._subject_uid:
            self.writes.append(write)
        if answer.get("kind") == resource.kind:
            if metadata.get("uid") == self._subject_uid:
                write.subject = msgspec.json.encode(answer)
            version = int(metadata.get("resourceVersion") or 0)
            write.changed = bool(positions) and version > max(positions)
            managed = metadata.pop("managedFields", None)
            for entry in self.copies.entries(resource, answer, whole=True):
                self.copies.note_entry(entry)
            self._show_in_caches(resource, answer)
            self.copies.handed_out(answer)
        return answer, {"metadata": {"managedFields": managed}}

    async def delete(self, resource: Resource, path: str, obj: Object, options: Object) -> Object:
        answer = await self.send("DELETE", path, body=options)
        if self._subject_uid:
            self.writes.append(Write(resource, obj["metadata"]["name"], "DELETE", path, JSON, None))
        metadata = answer.get("metadata") or {}
        if "deletionTimestamp" in metadata:
            self._show_in_caches(resource, answer)
        elif uid := metadata.get("uid") or (answer.get("details") or {}).get("uid"):
            for informer in self.access.informers.of(resource):
                informer.deleted(key_of(obj), uid)
        return answer

    def _show_in_caches(self, resource: Resource, obj: Object) -> None:
        metadata = obj["metadata"]
        # Some kinds, such as reviews, are answered and never stored.
        if metadata.get("uid") and metadata.get("resourceVersion"):
            gone = metadata.get("deletionGracePeriodSeconds") == 0 and not (
                finalizers_of(obj) or (resource == NAMESPACES and obj["spec"].get("finalizers"))
            )
            for informer in self.access.informers.of(resource):
                if gone:
                    informer.deleted(key_of(obj), metadata["uid"])
                else:
                    informer.wrote(obj)


def no_term() -> TenureError:
    return TenureError(
        "a lifespan or a webhook runs on every replica, so it has no term and may only read; "
        "move this call to a reconciler or a @manager.while_leading task"
    )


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
