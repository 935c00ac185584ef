"""What stands between a trial's manager and the real API server, to record and to inject faults."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from enum import StrEnum
from math import inf
from typing import Any

import msgspec

from tenure.kube.client import JSON, Client, Params
from tenure.kube.config import Config
from tenure.kube.errors import ApiError, Unreachable
from tenure.kube.resources import Object
from tenure.runtime.schedules.claims import LABEL
from tenure.runtime.webhooks.registration import WRITER
from tenure.testing.namespace import TrialNamespace
from tenure.testing.writes import Write, describe


class Kind(StrEnum):
    """The faults that `explore` injects, by the names that begin their cases."""

    CRASH = "crash"
    LOST = "lost"
    CONFLICT = "conflict"
    STALE = "stale"
    NAMESAKE = "namesake"
    MERGED = "merged"
    REST = "rest"


@dataclass
class Fault:
    """One fault at one point: a write's site and its number there, or a step of the story."""

    kind: Kind
    point: str = ""
    struck: bool = False
    # For a cache that trails: the cluster's revision that it shows.
    revision: str = ""

    @property
    def case(self) -> str:
        return ":".join(filter(None, [self.kind, self.point]))


class Crash(asyncio.CancelledError):
    """Stops the operator's code in its tracks, past any `except Exception`."""


class FaultInjector:
    """One trial's record of what has been written, and the fault that it is to meet."""

    def __init__(self, stage: TrialNamespace, fault: Fault | None) -> None:
        self.fault = fault
        self.writes: list[Write] = []
        self.events: list[Object] = []
        # Each write that changed something, by the point that it makes.
        self.points: dict[str, Write] = {}
        # By uid, the last answer about each object that the operator or the test has written.
        self.objects: dict[str, Object] = {}
        # The uids of those that were there before the trial, outside its namespace.
        self.existing: set[str] = set()
        self.injected: list[Exception] = []
        # Watch events reach the manager only while this is set.
        self.flowing = asyncio.Event()
        self.flowing.set()
        # Raising this has each watch list again in place of delivering what it held back.
        self.relists = 0
        self.stage = stage
        self._counts: Counter[str] = Counter()

    def next_point(self, write: Write) -> str:
        return f"{write.site}:{self._counts[write.site] + 1}"

    def is_due(self, point: str, *kinds: Kind) -> bool:
        fault = self.fault
        return bool(fault and not fault.struck and fault.point == point and fault.kind in kinds)

    async def note_revision(self, point: str) -> None:
        if self.fault and self.is_due(point, Kind.STALE, Kind.NAMESAKE):
            self.fault.revision = await self.stage.revision()

    def strike(self, error: Exception) -> Exception:
        assert self.fault
        self.fault.struck = True
        self.injected.append(error)
        return error

    def landed(self, write: Write, crash: Callable[[], None], lost: Exception) -> None:
        """Record a write that has taken effect, and raise if a fault follows it."""
        self.writes.append(write)
        if write.changed:
            self.points[point := self.next_point(write)] = write
            self._counts[write.site] += 1
            if self.is_due(point, Kind.LOST):
                raise self.strike(lost)
            if self.fault and self.is_due(point, Kind.CRASH):
                self.fault.struck = True
                crash()
                raise Crash

    def saw(self, answer: Object, before: Object | None, *, of_status: bool = False) -> bool:
        """Take in the answer to a write. Return whether it differs from the object `before`."""
        metadata = answer.get("metadata") or {}
        # Neither a token nor a Scale is an object of its own.
        uid = metadata.get("uid")
        if uid and metadata.get("resourceVersion") and answer.get("kind") != "Scale":
            outside = metadata.get("namespace") != self.stage.namespace
            if before and outside and uid not in self.objects:
                self.existing.add(uid)
            self.objects[uid] = msgspec.to_builtins(answer)
        return not before or _written(before, of_status) != _written(answer, of_status)


def _written(obj: Object, of_status: bool) -> object:
    """Without what another controller may have changed between a read and a write."""
    metadata = obj.get("metadata") or {}
    kept = {k: v for k, v in metadata.items() if k not in ("resourceVersion", "managedFields")}
    apart = not of_status and "." not in obj.get("apiVersion", "")
    return obj | {"metadata": kept} | ({"status": None} if apart else {})


class WiredClient(Client):
    """The client of one replica in a trial. With a `revision`, its caches fill from that past."""

    def __init__(
        self, config: Config, wire: FaultInjector, crash: Callable[[], None], revision: str
    ) -> None:
        super().__init__(config)
        self.dead = False
        # The requests that have been sent, those that are under way, and the writes among them.
        self.sent = self.pending = self.writing = 0
        self.revision = revision
        self._wire, self._crash = wire, crash
        self._last_sent: dict[str, object] = {}

    async def request(self, method: str, path: str, **options: Any) -> Object:
        self.sent, self.pending = self.sent + 1, self.pending + 1
        try:
            return await self._intercept(method, path, **options)
        finally:
            self.pending -= 1

    async def _intercept(self, method: str, path: str, **options: Any) -> Object:
        params, wire, send = options.get("params") or {}, self._wire, super().request
        if method == "GET" or "dryRun" in params or params.items() >= WRITER.items():
            return await send(method, path, **options)
        body = msgspec.json.decode(msgspec.json.encode(options.get("body")))
        if path.endswith("/events") and "fieldManager" not in params:
            wire.events += [] if self.dead else [body]
            return {} if self.dead else await send(method, path, **options)
        before = None if method == "POST" else await wire.stage.read(path)
        if self.dead:
            raise Crash
        if _is_a_claim(before if method == "DELETE" else body):
            # A schedule's claims are Tenure's own, and no part of the operator's outcome.
            return await send(method, path, **options)
        write = describe(method, path, options.get("content_type", JSON), body)
        point, repeated = wire.next_point(write), self._last_sent.get(path) == _content(body)
        self._last_sent[path] = _content(body)
        if not repeated and wire.is_due(point, Kind.CONFLICT):
            raise wire.strike(_conflict(write))
        self.writing += 1
        try:
            await wire.note_revision(point)
            answer = await send(method, path, **options)
        finally:
            self.writing -= 1
        write.changed = wire.saw(answer, before, of_status=path.endswith("/status"))
        write.name = write.name or (answer.get("metadata") or {}).get("name", "")
        wire.landed(write, self._crash, Unreachable("explore has dropped the answer to this write"))
        return answer

    async def read_page(
        self, path: str, params: Params, accept: str, timeout: float, most_bytes: float = inf
    ) -> tuple[Object | None, int]:
        task = asyncio.current_task()
        # Only a cache can trail. A list through `ctx.kube` always shows the present.
        if self.revision and "continue" not in params and _is_informer(task):
            params = {**params, "resourceVersion": self.revision, "resourceVersionMatch": "Exact"}
        return await super().read_page(path, params, accept, timeout, most_bytes)

    @asynccontextmanager
    async def watch(
        self, path: str, **options: Any
    ) -> AsyncIterator[AsyncIterator[tuple[str, Object]]]:
        wire, relists = self._wire, self._wire.relists

        async def held(events: AsyncIterator[Any]) -> AsyncIterator[tuple[str, Object]]:
            async for event in events:
                await wire.flowing.wait()
                if wire.relists != relists:
                    raise ApiError(410)
                yield event

        async with super().watch(path, **options) as events:
            yield held(events)


def _is_a_claim(obj: object) -> bool:
    return isinstance(obj, dict) and LABEL in ((obj.get("metadata") or {}).get("labels") or ())


def _is_informer(task: asyncio.Task[Any] | None) -> bool:
    return getattr(task and task.get_coro(), "__qualname__", "") == "Informer.run"


def _content(body: Any) -> object:
    """A body without the version that it is conditional on."""
    if isinstance(body, list):
        return [step for step in body if step.get("path") != "/metadata/resourceVersion"]
    metadata = (body or {}).get("metadata") or {}
    return (body or {}) | {"metadata": metadata | {"resourceVersion": ""}}


def _conflict(write: Write) -> ApiError:
    # A creation of a free name can only conflict at a busy ResourceQuota.
    kind = "resourcequotas" if write.verb == "create" else write.resource.partition("/")[0]
    message = "explore has refused this write: the object has been modified"
    return ApiError(409, {"reason": "Conflict", "message": message, "details": {"kind": kind}})
