"""One list and watch for each selection, shared by everything that needs it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing

import msgspec

from tenure.concurrency import Tasks
from tenure.election import clock
from tenure.errors import TenureError
from tenure.kube.client import Client
from tenure.kube.errors import ApiError, KubeError
from tenure.kube.listwatch import Change, Selection, changes
from tenure.kube.objects import key_of
from tenure.kube.resources import Object, Resource
from tenure.kube.rights import explain_denial
from tenure.log import RepeatFilter
from tenure.runtime.client.merging import bare

# How long a watch may stay silent after a write of ours before the watch is reopened.
ECHO_LIMIT = 2.0

# Called with the key, the object before and the object after. Neither may be changed or kept.
Listener = Callable[[str, Object | None, Object | None], None]


class Entry(msgspec.Struct, gc=False):
    """One cached object."""

    uid: str
    version: int
    # As JSON, an object is several times smaller, and every reader gets a copy of its own.
    json: bytes

    def decode(self) -> Object:
        return msgspec.json.decode(self.json)  # type: ignore[no-any-return]


class Informer:
    """The objects of one selection, kept current by a list and a watch."""

    def __init__(
        self, client: Client, selection: Selection, now: Callable[[], float] = clock.now
    ) -> None:
        self.selection = selection
        # In order of last change.
        self.entries: dict[str, Entry] = {}
        # Clear whenever the entries may be behind, which includes the reopening of the watch.
        self.synced = asyncio.Event()
        # Since when the entries may be behind, and why. Waiting for the first list does not count.
        self.behind_since: float | None = None
        self.problem = ""
        self._client = client
        self._now = now
        self._listeners: list[Listener] = []
        self._warnings = RepeatFilter()
        # Keys that we have written since a list began. The list may show older versions of them.
        self._written_while_listing: set[str] | None = None
        # A timer that reopens the watch if the watch stays silent after a write of ours.
        self._echo: asyncio.TimerHandle | None = None

    def listen(self, listener: Listener, *, replay: bool = True) -> None:
        self._listeners.append(listener)
        for key, entry in self.entries.items() if replay else ():
            listener(key, None, entry.decode())

    async def run(self) -> None:
        try:
            while True:
                stream = changes(self._client, self.selection, self.watching)
                async with aclosing(stream):  # type: ignore[type-var]
                    await self.follow(stream)
        finally:
            self._heard()

    async def follow(self, stream: AsyncIterator[Change]) -> None:
        """Apply a stream of changes. Return early if only a new list can end an outage."""
        unseen: set[str] = set()
        failures = 0
        async for change in stream:
            self._heard()
            match change:
                case "listing", _:
                    unseen, self._written_while_listing = set(self.entries), set()
                    if self.synced.is_set():
                        self._fall_behind(f"listing {self.selection.resource.name} again")
                case "listed", dict() as obj:
                    unseen.discard(key := key_of(obj))
                    self._store(obj, rewind=key not in (self._written_while_listing or ()))
                case "changed", dict() as obj:
                    self._store(obj)
                case "deleted", dict() as obj:
                    self._remove(key_of(obj))
                case "synced", _:
                    # One failure is a dropped connection, and two in a row are an outage. A resumed
                    # watch never says when it has delivered what an outage held back.
                    if self._written_while_listing is None and failures > 1:
                        return
                    # Objects that the list left out were deleted while we were not watching.
                    while unseen:
                        self._remove(unseen.pop())
                    failures, self._written_while_listing = 0, None
                    self._catch_up()
                case "failed", KubeError() as error:
                    failures += 1
                    self._fall_behind(self._describe(error))
                    self._warnings.warn(self.problem)

    def watching(self, watching: bool) -> None:
        self._heard()
        if watching:
            self._catch_up()
            self._warnings.recovered()
        else:
            self._fall_behind(f"reopening the watch of {self.selection.resource.name}")

    def _fall_behind(self, problem: str) -> None:
        self.synced.clear()
        self.behind_since, self.problem = self.behind_since or self._now(), problem

    def _catch_up(self) -> None:
        self.synced.set()
        self.behind_since, self.problem = None, ""

    def _heard(self) -> None:
        if self._echo:
            self._echo.cancel()
            self._echo = None

    def wrote(self, obj: Object) -> None:
        """Store the answer to a write of ours, so that no reconciler sees the older version."""
        entry = self.entries.get(key_of(obj))
        if entry and entry.uid == obj["metadata"].get("uid"):
            # Only the watch can tell whether the write took the object out of the selection.
            if self.selection.fields or (
                self.selection.labels
                and entry.decode()["metadata"].get("labels") != obj["metadata"].get("labels")
            ):
                return
            if self.selection.metadata_only:
                obj = bare(obj)
            if self._written_while_listing is not None:
                self._written_while_listing.add(key_of(obj))
            elif int(obj["metadata"]["resourceVersion"]) > entry.version and not self._echo:
                # A working watch will deliver this write. The watch may be connected to a dead API
                # server even though the write reached a live server, so silence means a fault.
                reopen = self._client.servers.reopen_watches
                self._echo = asyncio.get_running_loop().call_later(ECHO_LIMIT, reopen)
            self._store(obj)

    def _store(self, obj: Object, *, rewind: bool = False) -> None:
        key, metadata = key_of(obj), obj["metadata"]
        if "resourceVersion" not in metadata:
            raise TenureError(
                f"cannot cache {self.selection.resource.name}, whose objects have no "
                "resourceVersion; read them with ctx.kube"
            )
        old, version = self.entries.get(key), int(metadata["resourceVersion"])
        # An older version in a list is the truth after a restore of etcd. An older version in a
        # watch only means that the answer to our own write arrived first.
        if old and (version == old.version or (version < old.version and not rewind)):
            return
        metadata.pop("managedFields", None)
        self.entries.pop(key, None)
        # Copied, because the encoder's own result keeps up to half as much again in spare room.
        encoded = bytes(memoryview(msgspec.json.encode(obj)))
        self.entries[key] = Entry(metadata["uid"], version, encoded)
        self._tell(key, old, obj)

    def _remove(self, key: str) -> None:
        if old := self.entries.pop(key, None):
            self._tell(key, old, None)

    def _tell(self, key: str, old: Entry | None, new: Object | None) -> None:
        before = old.decode() if old else None
        for listener in self._listeners:
            listener(key, before, new)

    def _describe(self, error: KubeError) -> str:
        resource, namespace = self.selection.resource, self.selection.namespace
        if isinstance(error, ApiError) and error.status == 404:
            return f"waiting for {resource.name}: the cluster no longer serves it"
        cause = explain_denial(error, resource, namespace, ("list", "watch"))
        return f"cannot follow {resource.name}: {cause}"


class Informers:
    """A manager's informers. Caches with equal selections share one informer, and so one watch."""

    def __init__(self, client: Client, tasks: Tasks) -> None:
        self._client = client
        self._tasks = tasks
        self._running: dict[Selection, Informer] = {}

    def shared(self, selection: Selection) -> Informer:
        if selection not in self._running:
            self._running[selection] = Informer(self._client, selection)
            self._tasks.spawn(self._running[selection].run())
        return self._running[selection]

    def of(self, resource: Resource) -> Iterator[Informer]:
        return (each for each in self._running.values() if each.selection.resource == resource)
