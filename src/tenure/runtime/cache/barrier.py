"""Making sure that a term's caches show all that the last term wrote and saw.

A watch never says how far behind it is. So a leader that stops cleanly leaves a note in the lock,
with the version that each cache must reach. Where there is no such note, or it does not come true
at once, the cache is compared with a consistent list.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import blake2b

import msgspec

from tenure.concurrency import first_of
from tenure.kube.errors import ApiError
from tenure.kube.listwatch import Selection
from tenure.kube.resources import Object, Resource
from tenure.kube.selectors import surely_excludes
from tenure.runtime.cache.entry import rank
from tenure.runtime.cache.informer import POLL, Informer, Informers
from tenure.runtime.cache.store import Store

# How long a watch gets to deliver by itself: to a new leader, or our last deletions to an old one.
HEAD_START = 0.05
# A lock's annotations may have 256 KiB, and each cache takes about 25 bytes of the note.
MOST_NOTED = 2000


class Barrier:
    """One term's wait for its caches, and the note that it leaves for the next term.

    `began` is when the term began, and `inherited` the last term's note, if it left one.
    """

    def __init__(self, informers: Informers, inherited: str = "", began: float = 0) -> None:
        self._informers, self._began = informers, began
        self._inherited: dict[str, int] = {}
        with suppress(msgspec.DecodeError):
            self._inherited = msgspec.json.decode(inherited, type=dict[str, int])
        # An informer that starts later begins with a list, and so has nothing to wait for.
        self._passed = {each: asyncio.Event() for each in informers.running.values()}
        # The version that each cache must reach in order to show the writes of this term and all
        # before it, and the caches for which that is unknown.
        self._marks: Counter[Informer] = Counter()
        self._doubted: set[Informer] = set()
        # By resource, the writes that have had no answer. None stands for any resource.
        self._unanswered: Counter[str | None] = Counter()

    async def run(self) -> None:
        await asyncio.gather(*map(self._pass, self._passed))

    def awaited(self, store: Store) -> list[asyncio.Event]:
        """The events to wait for until `store` is current. Empty if it is."""
        events = filter(None, map(self._passed.get, store.followed))
        return store.awaited() + [event for event in events if not event.is_set()]

    async def _pass(self, informer: Informer) -> None:
        async def arrived(mark: int) -> None:
            while informer.position < mark:
                await asyncio.sleep(POLL)

        async def compared() -> None:
            await asyncio.sleep(HEAD_START)
            await informer.verify(self._began)

        if (mark := self._inherited.get(_name(informer.selection))) is None:
            await informer.verify(self._began)
        elif informer.position < mark:
            await first_of(arrived(mark), compared())
        self._mark(informer, informer.position if mark is None else mark)
        self._passed[informer].set()

    @contextmanager
    def sending(self, resource: Resource | None) -> Iterator[None]:
        """Surrounds a write. Unless the server refuses it or answers, it may land at any time."""
        self._unanswered[name := resource.name if resource else None] += 1
        try:
            yield
        except ApiError as error:
            self._unanswered[name] -= error.status < 500
            raise
        # What a request of any other kind has changed stays unknown.
        self._unanswered[name] -= bool(resource)

    def wrote(self, resource: Resource, key: str, answer: Object, version: str | None) -> None:
        """Take in the answer to a write, before the caches do."""
        for informer in self._informers.named(resource.name):
            if not rank(version):
                self._doubted.add(informer)
            elif key in informer.entries or not surely_excludes(informer.selection, answer):
                self._mark(informer, rank(version))

    def removed(self, resource: Resource, key: str, last: str | None) -> None:
        """Take in that an object was removed at its `last` version, before the caches do."""
        for informer in self._informers.named(resource.name):
            # The watch will give the deletion's version, or has done so already.
            awaited = key in informer.entries and informer.selection.resource == resource
            passed = key not in informer.entries and 0 < rank(last) <= informer.position
            if not (awaited or passed):
                self._doubted.add(informer)

    async def note(self) -> str:
        """Return the note for the next term, once this one's work has stopped."""
        informers = list(self._passed)[:MOST_NOTED]
        with suppress(TimeoutError):
            async with asyncio.timeout(HEAD_START):
                # Only the watch knows the version of a deletion.
                while any(each.deleting for each in informers):
                    await asyncio.sleep(POLL)
        marks = {
            _name(each.selection): max(self._marks[each], each.reached)
            for each in informers
            if self._passed[each].is_set()
            and each.ordered
            and self._informers.running.get(each.selection) is each
            and not (each in self._doubted or each.deleting)
            and not (self._unanswered[None] or self._unanswered[each.selection.resource.name])
        }
        return msgspec.json.encode(marks).decode()

    def _mark(self, informer: Informer, version: int) -> None:
        self._marks[informer] = max(self._marks[informer], version)


def _name(selection: Selection) -> str:
    """What a note calls a cache. This is a stored format."""
    parts = selection.resource.name, selection.namespace or "", selection.labels, selection.fields
    return blake2b(
        "\n".join([*parts, *(selection.owned_by or ())]).encode(), digest_size=6
    ).hexdigest()
