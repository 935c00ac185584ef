"""What stands between a trial's manager and the real API server, to record and to inject faults."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

import msgspec

from tenure.errors import TenureError
from tenure.kube.errors import ApiError
from tenure.kube.objects import key_of
from tenure.kube.resources import Object
from tenure.testing.namespace import TrialNamespace
from tenure.testing.writes import Write


class Kind(StrEnum):
    """The faults that `explore` injects, by the names that begin their cases."""

    CRASH = "crash"
    LOST = "lost"
    CONFLICT = "conflict"
    LATE = "late"
    NAMESAKE = "namesake"
    MERGED = "merged"
    REST = "rest"


@dataclass
class Fault:
    """One fault at one point: a write's site and its number there, or a step of the story."""

    kind: Kind
    point: str = ""
    struck: bool = False
    # Delivers the write that has been held back.
    held: Callable[[], Awaitable[None]] | None = None

    @property
    def case(self) -> str:
        return ":".join(filter(None, [self.kind, self.point]))


class Crash(asyncio.CancelledError):
    """Stops the operator's code in its tracks, past any `except Exception`."""


class FaultInjector:
    """One trial's record of what has been written, and the fault that it is to meet."""

    def __init__(self, namespace: TrialNamespace, fault: Fault | None) -> None:
        self.fault = fault
        self.writes: list[Write] = []
        self.events: list[Object] = []
        # Each write that changed something, by the point that it makes.
        self.points: dict[str, Write] = {}
        # By uid, the last answer about each object that the operator or the test has written.
        self.objects: dict[str, Object] = {}
        # Those that were there before the trial, outside its own namespaces, as they were.
        self.existing: dict[str, Object] = {}
        self.injected: list[Exception] = []
        # Watch events reach the manager only while this is set.
        self.flowing = asyncio.Event()
        self.flowing.set()
        # Raising this has each watch list again in place of delivering what it held back.
        self.relists = 0
        self.namespace = namespace
        # By schedule, the keys whose next slot has been fired. They outlast a restart.
        self.forced: defaultdict[str, set[str]] = defaultdict(set)
        self._counts: Counter[str] = Counter()

    def next_point(self, write: Write) -> str:
        return f"{write.site}:{self._counts[write.site] + 1}"

    def is_due(self, point: str, *kinds: Kind) -> bool:
        fault = self.fault
        return bool(fault and not fault.struck and fault.point == point and fault.kind in kinds)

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

    async def deliver(self, method: str, path: str, options: Object) -> None:
        """Let a write that was held back arrive. Its sender no longer waits for the answer."""
        before = None if method == "POST" else await self.namespace.read(path)
        with suppress(ApiError), self.namespace.scope.writing():
            self.saw(await self.namespace.admin.request(method, path, **options), before)

    def require_own(self, before: Object | None) -> None:
        """Refuse to write what an existing cluster had, unless the test has taken it in."""
        home = self.namespace
        if (
            home.is_borrowed
            and before
            and "uid" in before["metadata"]
            and not home.scope.holds(before)
        ):
            raise TenureError(
                f"the cluster had the {before['kind']} {key_of(before)} before this trial; choose "
                "another name, or call trial.patch(obj, {}) first if the trial may change it"
            )

    def saw(self, answer: Object, before: Object | None, *, of_status: bool = False) -> bool:
        """Take in the answer to a write. Return whether it differs from the object `before`."""
        metadata = answer.get("metadata") or {}
        # Neither a token nor a Scale is an object of its own.
        uid = metadata.get("uid")
        if uid and metadata.get("resourceVersion") and answer.get("kind") != "Scale":
            self.namespace.scope.claim(answer, existed=bool(before))
            outside = not (metadata.get("namespace") or "").startswith(self.namespace.name)
            if before and outside and uid not in self.objects:
                self.existing[uid] = msgspec.to_builtins(before)
            self.objects[uid] = msgspec.to_builtins(answer)
        return not before or _written(before, of_status) != _written(answer, of_status)


def _written(obj: Object, of_status: bool) -> object:
    """Without what another controller may have changed between a read and a write."""
    metadata = obj.get("metadata") or {}
    kept = {k: v for k, v in metadata.items() if k not in ("resourceVersion", "managedFields")}
    apart = not of_status and "." not in obj.get("apiVersion", "")
    return obj | {"metadata": kept} | ({"status": None} if apart else {})
