"""The requests of one reconcile, on which `ctx.kube` builds its guarded writes."""

import re
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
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
from tenure.runtime.client.merging import bare
from tenure.runtime.client.ownership import Writer, explains, mentions
from tenure.runtime.informer import Informers

# JSON may hold these characters unescaped, but YAML refuses them or reads them as line breaks.
NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
REFUSAL_MEMORY = 600.0


@dataclass(frozen=True)
class ClusterAccess:
    """The client, discovery and informers that a manager's reconciles and hooks all share."""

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


class Requests:
    """The requests of one reconcile or hook.

    `check` is called just before each write, and raises if the write is not allowed. The answer to
    a write goes into the caches, so that the next reconcile does not see what the write replaced.
    """

    def __init__(
        self,
        access: ClusterAccess,
        check: Callable[[], None],
        writer: Writer,
        caches: Callable[[], Iterable[Cache[Any]]],
        subject_uid: str = "",
    ) -> None:
        self.access = access
        self.writer = writer
        self.copies = Copies(access.informers, caches)
        # Each write to the object being reconciled: its method, content type, body and answer.
        self._subject_writes: list[tuple[str, str, Any, bytes]] = []
        self._check = check
        self._subject_uid = subject_uid

    async def send(self, method: str, path: str, **options: Any) -> Object:
        async with self.access.slots.take():
            if method != "GET":
                self._check()
            return await self.access.client.request(method, path, **options)

    async def unless_gone(self, resource: Resource, request: Awaitable[Object]) -> Object | None:
        try:
            return await request
        except ApiError as error:
            if error.is_missing(resource):
                return None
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
        self, resource: Resource, method: str, path: str, body: Any, kind: str = JSON
    ) -> Object:
        return (await self.write_as(self.writer.name, resource, method, path, body, kind))[0]

    async def write_as(
        self, manager: str, resource: Resource, method: str, path: str, body: Any, kind: str
    ) -> tuple[Object, Object]:
        """Write as a field manager. Return the answer, and a stub with its managedFields."""
        params, sent = {"fieldManager": manager}, body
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
                self._subject_writes.append((method, kind, body, msgspec.json.encode(answer)))
            managed = answer["metadata"].pop("managedFields", None)
            for entry in self.copies.entries(resource, answer, whole=True):
                self.copies.note_entry(entry)
            for informer in self.access.informers.of(resource):
                informer.wrote(answer)
            self.copies.handed_out(answer)
        return answer, {"metadata": {"managedFields": managed}}

    def own_versions(self, before: bytes, metadata_only: bool) -> Iterator[int]:
        """The versions that our writes gave the reconciled object, until another's change got in.

        `before` is the JSON of the object as the reconciler received it.
        """
        old: Object = msgspec.json.decode(before)
        for method, kind, sent, answer in self._subject_writes:
            new, body = msgspec.json.decode(answer), msgspec.to_builtins(sent)
            was, now = old["metadata"], new["metadata"]
            if method == "PUT":
                # A PUT mentions every field, but is conditional on the version that was read.
                ours = body["metadata"].get("resourceVersion") in (None, was["resourceVersion"])
            else:
                shown = bare(new) if metadata_only else new
                ours = explains(body, old, shown, self.writer, applied=kind == APPLY_PATCH)
                # With metadata alone, only the generation shows that the spec has changed.
                if metadata_only and was.get("generation") != now.get("generation"):
                    ours = ours and mentions(body, ("spec",))
            if not ours:
                return
            old, metadata_only = new, False
            yield int(now["resourceVersion"])


def _as_yaml(body: Object) -> msgspec.Raw:
    """Encode `body` as JSON that is valid YAML too, because the server parses an apply as YAML."""
    text = msgspec.json.encode(body).decode()
    return msgspec.Raw(NOT_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode())


def _without_values(error: ApiError, path: str) -> ApiError:
    """Replace the server's reason for refusing a Secret, which can quote the Secret's data."""
    fields = [cause["field"] for cause in error.details.get("causes") or [] if "field" in cause]
    message = f"a write to {path} was refused, in words that may quote the Secret; check " + (
        ", ".join(fields) or "that its values are strings, and base64 under data"
    )
    return ApiError(error.status, {"reason": error.reason, "message": message}, error.retry_after)
