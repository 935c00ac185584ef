"""The requests of one reconcile, on which `ctx.kube` builds its guarded writes."""

import re
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from tenure.concurrency import Slots
from tenure.kube.client import APPLY_PATCH, JSON, MERGE_PATCH, Client
from tenure.kube.discovery import Discovery
from tenure.kube.errors import ApiError
from tenure.kube.resources import Object, Resource
from tenure.runtime.cache import Cache
from tenure.runtime.client.copies import Copies
from tenure.runtime.client.ownership import Writer
from tenure.runtime.informer import Informers

# JSON may hold these as they are, but YAML refuses them or takes them for line breaks.
NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
REFUSAL_MEMORY = 600.0


@dataclass(frozen=True)
class ClusterAccess:
    """What all reconciles of a manager share."""

    client: Client
    discovery: Discovery
    informers: Informers
    slots: Slots = field(default_factory=Slots)
    _refused: dict[str, float] = field(default_factory=dict, init=False)

    def note_refusal(self, right: str) -> None:
        """Do without an optional right for a while, in place of asking for it on every write."""
        self._refused[right] = time.monotonic() + REFUSAL_MEMORY

    def lacks(self, right: str) -> bool:
        return right in self._refused and time.monotonic() < self._refused[right]


@dataclass(frozen=True)
class Write:
    """A write to the object being reconciled. `answer` is JSON, and has `managedFields`."""

    method: str
    content_type: str
    body: Any
    answer: bytes


class Requests:
    """Sends requests while `check` allows, and tells the caches what each write stored."""

    def __init__(
        self,
        connection: ClusterAccess,
        check: Callable[[], None],
        writer: Writer,
        caches: Callable[[], Iterable[Cache[Any]]],
        subject_uid: str = "",
    ) -> None:
        self.connection = connection
        self.writer = writer
        self.copies = Copies(connection.informers, caches)
        self.subject_writes: list[Write] = []
        self._check = check
        self._subject_uid = subject_uid

    async def send(self, method: str, path: str, **options: Any) -> Object:
        async with self.connection.slots.take():
            if method != "GET":
                self._check()
            return await self.connection.client.request(method, path, **options)

    async def unless_gone(self, resource: Resource, request: Awaitable[Object]) -> Object | None:
        try:
            return await request
        except ApiError as error:
            if error.is_missing(resource):
                return None
            raise

    async def current(self, resource: Resource, path: str, subresource: str = "") -> Object:
        """Read an object on behalf of a patch. A role that may only patch reads by a dry run."""
        if not self.connection.lacks(right := f"get {resource.name}"):
            try:
                return await self.send("GET", path)
            except ApiError as error:
                if error.status != 403:
                    raise
        path, params = "/".join(filter(None, [path, subresource])), {"dryRun": "All"}
        if not self.connection.lacks(right):
            self.connection.note_refusal(right)
        return await self.send("PATCH", path, body={}, content_type=MERGE_PATCH, params=params)

    async def write(
        self,
        resource: Resource,
        method: str,
        path: str,
        body: Any,
        kind: str = JSON,
        manager: str = "",
    ) -> tuple[Object, Object]:
        """Return the answer for the reconciler, and an object with the answer's managedFields."""
        params, sent = {"fieldManager": manager or self.writer.name}, body
        if kind == APPLY_PATCH:
            params["force"], sent = "true", _as_yaml(body)
        try:
            answer = await self.send(method, path, body=sent, content_type=kind, params=params)
        except ApiError as error:
            if resource.name == "secrets" and error.status in (400, 422, 500):
                raise _without_values(error, path) from None
            raise
        managed = None
        if answer.get("kind") == resource.kind:
            if answer["metadata"].get("uid") == self._subject_uid:
                self.subject_writes.append(Write(method, kind, body, msgspec.json.encode(answer)))
            managed = answer["metadata"].pop("managedFields", None)
            for entry in self.copies.entries(resource, answer, whole=True):
                self.copies.note_entry(entry)
            for informer in self.connection.informers.of(resource):
                informer.wrote(answer)
            self.copies.handed_out(answer)
        return answer, {"metadata": {"managedFields": managed}}


def _as_yaml(body: Object) -> msgspec.Raw:
    """The server parses an apply as YAML."""
    text = msgspec.json.encode(body).decode()
    return msgspec.Raw(NOT_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode())


def _without_values(error: ApiError, path: str) -> ApiError:
    """The server's reason for refusing a Secret can quote all of it."""
    fields = [cause["field"] for cause in error.details.get("causes") or [] if "field" in cause]
    message = f"a write to {path} was refused, in words that may quote the Secret; check " + (
        ", ".join(fields) or "that its values are strings, and base64 under data"
    )
    return ApiError(error.status, {"reason": error.reason, "message": message}, error.retry_after)
