"""The objects that are owed a clean-up although the controller's cache no longer has them.

A *stray* has left the cache's selector, and is being deleted. An object has *vanished* if it went
at once with the finalizer on it, as it can when its deletion was under way before the finalizer
came. A watch with a selector reports leaving it as a deletion, so a controller that has both a
selector and a finalizer also follows the metadata of the whole resource while it leads.
"""

import contextvars
from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from functools import partial

from tenure.kube.objects import finalizers_of
from tenure.kube.resources import Object
from tenure.log import log
from tenure.runtime.cache.entry import Entry, Update
from tenure.runtime.cache.informer import Informer, Informers, Receiver
from tenure.runtime.cache.store import Store
from tenure.runtime.spec.declarations import ControllerSpec

# How many objects that have left the selector are kept, until the other watch has had its say.
REMEMBERED = 256


class Whereabouts(Enum):
    """Where the object of an attempt is."""

    CACHED = auto()
    STRAY = auto()
    VANISHED = auto()


class Departures:
    """One controller's strays and vanished objects. `tell` hears of each change to one."""

    def __init__(
        self,
        spec: ControllerSpec,
        store: Store,
        informers: Informers,
        covers: Callable[[str], bool],
        tell: Callable[[str, Object | None, Object | None], None],
    ) -> None:
        self._spec, self._store, self._covers, self._tell = spec, store, covers, tell
        self._selective = bool(spec.primary.labels or spec.primary.fields)
        self._informers = informers
        self._narrow: list[Informer] = []
        self._wide: list[tuple[Informer, Receiver]] = []
        self.strays: dict[str, Entry] = {}
        # By key, the oldest first. Each goes before the next object of its name, as if it had held.
        self._vanished: dict[str, list[Entry]] = {}
        self._left: dict[str, Entry] = {}

    def follow(self) -> None:
        """Watch the whole resource, in the version that the cache has now."""
        narrow = self._store.informers
        if narrow is self._narrow or not (self._spec.finalizer and self._selective):
            return
        for informer, receiver in self._wide:
            informer.receivers.remove(receiver)
            self._informers.release(informer)
        self._narrow, self._wide, self.strays = narrow, [], {}
        for each in narrow:
            selection = replace(each.selection, labels="", fields="", metadata_only=True)
            # The watch outlives this term, so it is no part of the term's work.
            wide = contextvars.Context().run(self._informers.shared, selection)
            self._wide.append((wide, receiver := partial(self._receive, wide)))
            wide.receivers.append(receiver)
            for key, entry in wide.entries.items():
                self._changed(wide, Update(key, None, entry))

    def find(self, key: str) -> tuple[Entry | None, Whereabouts]:
        """Return what is to be worked on next under `key`."""
        if key in self._vanished:
            return self._vanished[key][0], Whereabouts.VANISHED
        if key in self._store.entries:
            return self._store.entries[key], Whereabouts.CACHED
        return self.strays.get(key), Whereabouts.STRAY

    def has_vanished(self, key: str) -> bool:
        return key in self._vanished

    def left(self, key: str, old: Object) -> None:
        """Take in that an object has left the controller's cache."""
        if not self._is_owed(old):
            return
        entry = Entry.of(old, metadata_only=False)
        if self._selective:
            self._left[entry.uid] = entry
            if len(self._left) > REMEMBERED:
                del self._left[next(iter(self._left))]
        else:
            places = (None, old["metadata"].get("namespace"))
            for informer in self._store.informers:
                if informer.selection.namespace in places:
                    self._went(key, entry, informer)

    def settled(self, key: str, uid: str) -> bool:
        """Forget a vanished object, and return whether another of its name is waiting."""
        self._vanished[key] = [each for each in self._vanished.get(key, ()) if each.uid != uid]
        if not self._vanished[key]:
            del self._vanished[key]
        entry, _ = self.find(key)
        return bool(entry and entry.uid != uid)

    def drop_uncovered(self) -> None:
        """Another leader may give the name to a new object, which a late clean-up would harm."""
        for key in [key for key in self._vanished if not self._covers(key)]:
            del self._vanished[key]
            log.error("%s: %s has vanished, and its clean-up was cut short", self._spec.name, key)

    def _is_owed(self, last: Object) -> bool:
        """An object that was being deleted goes only once somebody has removed the finalizer."""
        held = self._spec.finalizer in finalizers_of(last)
        return held and "deletionTimestamp" not in last["metadata"]

    def _went(self, key: str, entry: Entry, informer: Informer) -> bool:
        if not self._covers(key):
            return False
        if informer.synced.is_set():
            self._vanished.setdefault(key, []).append(entry)
            return True
        log.warning(
            f"{self._spec.name}: {key} is missing from a new list, and was never seen to be "
            "deleted. A restore of etcd may have lost it, so it is not cleaned up"
        )
        return False

    def _receive(self, wide: Informer, update: Update) -> Callable[[], None]:
        return partial(self._changed, wide, update)

    def _changed(self, wide: Informer, update: Update) -> None:
        key, (old, new) = update.key, update.objects
        concerns = bool(self.strays.pop(key, None)) and key not in self._store.entries
        if new and self._spec.finalizer in finalizers_of(new) and not self._is_owed(new):
            self.strays[key], concerns = wide.entries[key], key not in self._store.entries
        if old and (not new or new["metadata"]["uid"] != old["metadata"]["uid"]):
            uid = old["metadata"]["uid"]
            last = self._left.pop(uid, None) or self._store.entries.get(key)
            if last and last.uid == uid and self._is_owed(old):
                concerns |= self._went(key, last, wide)
        if concerns:
            self._tell(key, old, new)
