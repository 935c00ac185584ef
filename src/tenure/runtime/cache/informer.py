"""One list and watch for each selection, shared by everything that needs it."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from dataclasses import replace
from math import inf

from tenure.concurrency import FairTimer, Tasks, fair_timeout
from tenure.election import clock
from tenure.errors import TenureError
from tenure.kube.client import Client
from tenure.kube.decoding import unread
from tenure.kube.detour import cache_changes
from tenure.kube.errors import ApiError, KubeError
from tenure.kube.listwatch import Change, Selection, pages
from tenure.kube.objects import key_of
from tenure.kube.resources import Object, Resource
from tenure.kube.rights import explain_denial
from tenure.kube.selectors import surely_selects
from tenure.log import RepeatFilter
from tenure.runtime.cache.entry import Entry as Entry
from tenure.runtime.cache.entry import Update, rank

# How long a watch may stay silent after a write of ours before the watch is reopened.
ECHO_LIMIT = 2.0
# How long a watch that is known to be behind gets to catch up, before the objects are listed again.
CATCH_UP_LIMIT = 1.0
REOPEN_LIMIT = 0.5
POLL = 0.002

# Called with the key, the object before and the object after. Neither may be changed or kept.
Listener = Callable[[str, Object | None, Object | None], None]
# Takes in an update, and returns what to call once all receivers have taken it in.
Receiver = Callable[[Update], Callable[[], None]]
Source = Callable[[Client, Selection, Callable[[bool], None]], AsyncIterator[Change]]


class Informer:
    """The objects of one selection, kept current by a list and a watch."""

    def __init__(
        self,
        client: Client,
        selection: Selection,
        now: Callable[[], float] = clock.now,
        applier: str = "",
    ) -> None:
        self.selection, self._applier = selection, applier
        # Reconcilers in threads read this too, so an entry is replaced in a single step.
        self.entries: dict[str, Entry] = {}
        # Clear whenever the entries may be behind, which includes the reopening of the watch.
        self.synced = asyncio.Event()
        # Since when the entries may be behind, and why. Waiting for the first list does not count.
        self.behind_since: float | None = None
        self.problem = ""
        # The version up to which the entries show every change, and the last version at which
        # they were listed or changed. Only the second is one that another replica's watch meets.
        self.position = self.reached = 0
        # Whether versions are numbers. Otherwise only the watch's own order says what is newer.
        self.ordered = True
        # Set while the cluster answers that it does not serve the resource in this version.
        self.unserved = asyncio.Event()
        # The uids that we have deleted, until the watch says so too.
        self.deleting: set[str] = set()
        # When the last list began that the entries are known to agree with.
        self._verified_at = self._listing_since = -inf
        self._verifying = asyncio.Lock()
        # Expiring this has the objects listed again.
        self._following: asyncio.Timeout | None = None
        self._client = client
        self._now = now
        self.receivers: list[Receiver] = []
        # Called whenever the entries have caught up, just before `synced` is set.
        self.on_synced: list[Callable[[Informer], None]] = []
        self._warnings = RepeatFilter()
        # Keys that we have written since a list began. The list may show older versions of them.
        self._written_while_listing: set[str] | None = None
        # A timer that reopens the watch if the watch stays silent after a write of ours.
        self._echo: FairTimer | None = None
        # Runs while a watch that ended in good order has not had a fair chance to reopen.
        self.reopening: FairTimer | None = None

    def listen(self, listener: Listener, *, replay: bool = False) -> None:
        def receive(update: Update) -> Callable[[], None]:
            return lambda: listener(update.key, *update.objects)

        self.receivers.append(receive)
        for key, entry in self.entries.items() if replay else ():
            receive(Update(key, None, entry))()

    async def run(self, source: Source = cache_changes) -> None:
        try:
            while True:
                stream = source(self._client, self.selection, self.watching)
                with suppress(TimeoutError):
                    async with asyncio.timeout(None) as self._following, aclosing(stream):  # type: ignore[type-var]
                        await self.follow(stream)
        finally:
            # Nobody is to wait for a list that will never come.
            self._following, self._verified_at = None, inf
            self._heard()

    async def verify(self, since: float) -> None:
        """Return once the entries show all that was stored at the time `since`."""
        async with self._verifying:
            if self._verified_at >= since:
                return
            began = self._now()
            with suppress(KubeError, TimeoutError):
                if self.ordered:
                    await self._match_a_list()
                if self.ordered:
                    self._verified_at = max(self._verified_at, began)
                    return
            if self._following and not self._following.expired():
                self._following.reschedule(0)
            while self._verified_at < began:
                await asyncio.sleep(10 * POLL)

    async def _match_a_list(self) -> None:
        """Wait until the watch has delivered what a list of the metadata shows."""
        listed, revision = dict[str, int](), 0
        async for items, version in pages(
            self._client, replace(self.selection, metadata_only=True), raw=True
        ):
            listed |= {
                key_of(each): self._rank(each["metadata"]["resourceVersion"]) for each in items
            }
            revision = self._rank(version)

        def behind() -> bool:
            entries = self.entries
            return any(
                version > max(self.position, entries[key].version if key in entries else 0)
                for key, version in listed.items()
            ) or any(entries[key].version <= revision for key in entries.keys() - listed)

        async with fair_timeout(CATCH_UP_LIMIT):
            while self.position < revision and behind():
                await asyncio.sleep(5 * POLL)
        # What the watch has yet to deliver up to here is history, such as an object that came and
        # went. Replaying that would have a reconciler put back what the last leader cleaned up.
        self.position = max(self.position, revision)

    async def follow(self, stream: AsyncIterator[Change]) -> None:
        """Apply a stream of changes. Return early if only a new list can end an outage."""
        listed: set[str] = set()
        failures = 0
        async for change in stream:
            self._heard()
            match change:
                case "listing", _:
                    listed, self._written_while_listing, self.deleting = set(), set(), set()
                    self._listing_since = self._now()
                    if self.synced.is_set():
                        self._fall_behind(f"listing {self.selection.resource.name} again")
                case "listed", dict() as obj:
                    listed.add(key := key_of(obj))
                    self._store(obj, rewind=key not in (self._written_while_listing or ()))
                case "changed", dict() as obj:
                    if self._advance(obj):
                        self._store(obj)
                case "bookmark", str() as version:
                    self.position = max(self.position, self._rank(version))
                case "deleted", dict() as obj:
                    self._saw_deletion(obj)
                case "synced", listed_at:
                    # One failure is a dropped connection, and two in a row are an outage. A resumed
                    # watch never says when it has delivered what an outage held back.
                    if self._written_while_listing is None and failures > 1:
                        return
                    if self._written_while_listing is not None:
                        self.position = self.reached = self._rank(listed_at)
                        self._verified_at = self._listing_since
                        self._drop_unlisted(listed, self._written_while_listing)
                    listed, failures, self._written_while_listing = set(), 0, None
                    self._catch_up()
                case "failed", KubeError() as error:
                    failures += 1
                    if isinstance(error, ApiError) and error.status == 404:
                        self.unserved.set()
                    self._fall_behind(self._describe(error))
                    self._warnings.warn(self.problem)

    def _rank(self, version: object) -> int:
        """One version that is no number shows that any others are so only by chance."""
        if isinstance(version, str) and version and not version.isdecimal():
            self.ordered = False
        return rank(version) if self.ordered else 0

    def _is_ahead(self, entry: Entry) -> bool:
        """Whether an entry is the answer to a write of ours that has overtaken the watch."""
        return self.ordered and entry.version > self.position

    def _drop_unlisted(self, listed: set[str], written: set[str]) -> None:
        """What a list leaves out is gone, unless we created it after the list was made."""
        for key in self.entries.keys() - listed:
            if key not in written or not self._is_ahead(self.entries[key]):
                self._remove(key)

    def _advance(self, obj: Object) -> bool:
        """Take in the version of a watch event, and return whether it is news."""
        self.reached = max(self.reached, version := self._rank(obj["metadata"]["resourceVersion"]))
        news, self.position = version > self.position, max(self.position, version)
        return news or not self.ordered

    def _saw_deletion(self, obj: Object) -> None:
        self.deleting.discard(obj["metadata"]["uid"])
        entry = self.entries.get(key := key_of(obj))
        if self._advance(obj) and entry and not self._is_ahead(entry):
            self._remove(key)

    def watching(self, watching: bool) -> None:
        self._heard()
        if watching:
            self._catch_up()
            self._warnings.recovered()
        else:
            was_synced = self.synced.is_set()
            self._fall_behind(f"reopening the watch of {self.selection.resource.name}")
            self.reopening = FairTimer(REOPEN_LIMIT, self._end_reopening) if was_synced else None

    def _end_reopening(self) -> None:
        if self.reopening:
            self.reopening.cancel()
            self.reopening = None

    def _fall_behind(self, problem: str) -> None:
        self.synced.clear()
        self.behind_since, self.problem = self.behind_since or self._now(), problem

    def _catch_up(self) -> None:
        for call in self.on_synced:
            call(self)
        self.synced.set()
        self.unserved.clear()
        self.behind_since, self.problem = None, ""

    def _heard(self) -> None:
        self._end_reopening()
        if self._echo:
            self._echo.cancel()
            self._echo = None

    def wrote(self, obj: Object) -> None:
        """Store the answer to a write of ours, so that no reconciler sees the state before it."""
        version = self._rank(obj["metadata"]["resourceVersion"])
        listing = self._written_while_listing
        # Once the watch has passed this version, the object may have been deleted already.
        passed = not self.ordered or (listing is None and version <= self.position)
        if passed or not surely_selects(self.selection, obj):
            return
        entry = self.entries.get(key := key_of(obj))
        if listing is not None:
            listing.add(key)
        elif (not entry or version > entry.version) and not self._echo:
            # A working watch will deliver this write. The watch may be connected to a dead API
            # server even though the write reached a live server, so silence means a fault.
            reopen = self._client.servers.reopen_watches
            self._echo = FairTimer(ECHO_LIMIT, reopen)
        self._store(obj)

    def deleted(self, key: str, uid: str) -> None:
        """Forget an object that we have deleted, and whatever the watch has yet to say of it."""
        if (entry := self.entries.get(key)) and entry.uid == uid:
            self.deleting.add(uid)
            self._remove(key)

    def _store(self, obj: Object, *, rewind: bool = False) -> None:
        """Store `obj` unless it is outdated."""
        key, metadata = key_of(obj), obj["metadata"]
        if "resourceVersion" not in metadata:
            raise TenureError(
                f"cannot cache {self.selection.resource.name}, whose objects have no "
                "resourceVersion; read them with ctx.kube"
            )
        old, version = self.entries.get(key), self._rank(metadata["resourceVersion"])
        # An older version in a list is the truth after a restore of etcd. An older version in a
        # watch only means that the answer to our own write arrived first.
        if old and self.ordered and version < old.version and not rewind:
            return
        same = old and old.resource_version == metadata["resourceVersion"]
        if metadata["uid"] in self.deleting or (old and same and not unread(old.json)):
            return
        new = Entry.of(obj, metadata_only=self.selection.metadata_only, applier=self._applier)
        if new != old:
            self.entries[key] = new
            self._tell(Update(key, old, new))

    def _remove(self, key: str) -> None:
        if old := self.entries.pop(key, None):
            self._tell(Update(key, old, None))

    def _tell(self, update: Update) -> None:
        for then in [receive(update) for receive in self.receivers]:
            then()

    def _describe(self, error: KubeError) -> str:
        resource, namespace = self.selection.resource, self.selection.namespace
        if isinstance(error, ApiError) and error.status == 404:
            return f"waiting for {resource.name}: the cluster no longer serves it"
        cause = explain_denial(error, resource, namespace, ("list", "watch"))
        return f"cannot follow {resource.name}: {cause}"


class Informers:
    """A replica's informers. Caches with equal selections share one informer, and so one watch."""

    def __init__(self, client: Client, tasks: Tasks, source: Source, applier: str) -> None:
        self.client, self._tasks, self._source, self._applier = client, tasks, source, applier
        self.running: dict[Selection, Informer] = {}
        self._by_name: dict[str, list[Informer]] = {}
        self._runs: dict[Selection, asyncio.Task[None]] = {}
        self._users: Counter[Selection] = Counter()

    def shared(self, selection: Selection) -> Informer:
        if selection not in self.running:
            self.running[selection] = informer = Informer(
                self.client, selection, applier=self._applier
            )
            self._by_name.setdefault(selection.resource.name, []).append(informer)
            self._runs[selection] = self._tasks.spawn(informer.run(self._source))
        self._users[selection] += 1
        return self.running[selection]

    def release(self, informer: Informer) -> None:
        """Undo one call of `shared`. The informer stops once nobody uses it."""
        self._users[selection := informer.selection] -= 1
        if not self._users[selection]:
            self._by_name[selection.resource.name].remove(self.running.pop(selection))
            self._runs.pop(selection).cancel()

    def named(self, resource: str) -> list[Informer]:
        """The informers of a resource, in any of its versions."""
        return self._by_name.get(resource, [])

    def of(self, resource: Resource) -> list[Informer]:
        return [each for each in self.named(resource.name) if each.selection.resource == resource]
