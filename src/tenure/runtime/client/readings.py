"""What one reconcile knows about the copies of objects that its code holds."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from tenure.kube.objects import key_of
from tenure.kube.resources import Object, Resource
from tenure.runtime.cache.informer import Entry
from tenure.runtime.cache.informers import Informers
from tenure.runtime.cache.store import Cache
from tenure.runtime.types.merging import ABSENT, IDENTITY, bare, derives_from, seen_as

REMEMBERED = 4096


class Copies:
    """One reconcile's record of the copies of objects that its code was given.

    A write needs to know whether a copy shows all of its object, and what the copy's status was
    when it was read. A reconciler edits and duplicates its copies freely, so the copy itself can
    tell neither. `caches` gives the caches that the controller has read.
    """

    def __init__(self, informers: Informers, caches: Callable[[], Iterable[Cache[Any]]]) -> None:
        self._informers = informers
        self._caches = caches
        # The metadata of whole copies, by id. A shallow copy of an object shares its metadata.
        self._whole: OrderedDict[int, Object] = OrderedDict()
        # By uid and resourceVersion, the JSON of an object that has at least its status.
        self._statuses: OrderedDict[tuple[str, str], bytes] = OrderedDict()

    def handed_out(self, obj: Object) -> Object:
        """Note a whole object that the server sent."""
        self.note_whole(obj)
        key = obj["metadata"].get("uid"), obj["metadata"].get("resourceVersion")
        if key not in self._statuses:
            self.rebase(*key, obj.get("status"))
        return obj

    def note_whole(self, obj: Object) -> None:
        _keep(self._whole, id(obj["metadata"]), obj["metadata"])

    def note_entry(self, entry: Entry) -> None:
        """Note a cache's whole object, before a write of ours replaces it there."""
        if (key := (entry.uid, str(entry.version))) not in self._statuses:
            _keep(self._statuses, key, entry.json)

    def rebase(self, uid: str, version: str, status: Any) -> None:
        """Treat any status that is later set from this version as an edit of `status`."""
        _keep(self._statuses, (uid, version), msgspec.json.encode({"status": status}))

    def status_as_read(self, uid: str, version: str) -> Any:
        json = self._statuses.get((uid, version))
        return (msgspec.json.decode(json).get("status") or {}) if json else ABSENT

    def entries(self, resource: Resource, obj: Object, *, whole: bool) -> Iterator[Entry]:
        """What the caches hold under the name of `obj`."""
        for informer in self._informers.of(resource):
            entry = informer.entries.get(key_of(obj))
            if entry and not (whole and informer.selection.metadata_only):
                yield entry

    def may_be_partial(self, resource: Resource, obj: object) -> bool:
        if not isinstance(obj, dict):
            return True
        return id(obj.get("metadata")) not in self._whole and any(self._partial(resource))

    def view(self, resource: Resource, obj: object, body: Object, whole: Object) -> Any:
        """The part of `whole` that `obj` showed before it was edited into `body`. None for all."""
        views = []
        for shape, metadata_only in self._partial(resource):
            if metadata_only and shape:
                view = seen_as(shape, bare(whole))
                # Such a copy has its type's defaults in the place of the object's content.
                if view is not ABSENT and _content(view) == _content(body):
                    return view
            elif shape:
                views.append(seen_as(shape, whole))
            elif "creationTimestamp" in body["metadata"] or not _content(body):
                views.append(bare(whole))
        if not isinstance(obj, dict):
            view = seen_as(type(obj), whole)
            return {} if view is ABSENT else view
        return next((v for v in views if v is not ABSENT and derives_from(body, v, whole)), None)

    def _partial(self, resource: Resource) -> Iterator[tuple[Any, bool]]:
        """The type of each cache that hides fields, and whether it holds only metadata."""
        for cache in self._caches():
            # A cache has no informer until its resource has been discovered.
            with suppress(AttributeError):
                selection = cache._informer.selection
                same = selection.resource.name == resource.name
                if same and (cache._shape or selection.metadata_only):
                    yield cache._shape, selection.metadata_only


def _content(obj: Object) -> Object:
    return {key: value for key, value in obj.items() if key not in IDENTITY}


def _keep(memory: OrderedDict[Any, Any], key: object, value: object) -> None:
    memory[key] = value
    if len(memory) > REMEMBERED:
        memory.popitem(last=False)
