"""What one call remembers of the whole objects that its code was given."""

from collections import OrderedDict, defaultdict
from typing import Any

import msgspec

from tenure.kube.objects import key_of
from tenure.kube.resources import Object, Resource
from tenure.runtime.types.merging import ABSENT
from tenure.runtime.types.views import View

REMEMBERED = 4096


class Readings:
    """The versions and statuses that were read, which an edited copy no longer shows."""

    def __init__(self) -> None:
        # The uid strings of the copies, by identity. Each answer has a string of its own, and even
        # a deep copy of the answer keeps it, so a mapping can be told from the dump of a type.
        self._uids: OrderedDict[int, object] = OrderedDict()
        # By uid and resourceVersion, the JSON of an object that has at least its status.
        self._statuses: OrderedDict[object, bytes] = OrderedDict()
        self._latest: OrderedDict[tuple[Resource, str], bytes] = OrderedDict()
        # By resource, the partial forms in which objects were read from the API server.
        self.views: defaultdict[str, set[View]] = defaultdict(set)

    def note(self, resource: Resource, obj: Object) -> Object:
        """Take in a whole object that is about to be handed out, and return it."""
        metadata = obj["metadata"]
        if (uid := metadata.get("uid")) and (version := metadata.get("resourceVersion")):
            kept = {"uid": uid, "resourceVersion": version}
            kept["ownerReferences"] = metadata.get("ownerReferences")
            summary = msgspec.json.encode({"metadata": kept, "status": obj.get("status")})
            _keep(self._uids, id(uid), uid)
            _keep(self._latest, (resource, key_of(obj)), summary)
            self.note_status(uid, version, summary)
        return obj

    def note_status(self, uid: str, version: str, json: bytes) -> None:
        if (uid, version) not in self._statuses:
            _keep(self._statuses, (uid, version), json)

    def rebase(self, uid: str | None, version: str | None, status: Any) -> None:
        """Treat any status that is later set from this version as an edit of `status`."""
        _keep(self._statuses, (uid, version), msgspec.json.encode({"status": status}))

    def status_as_read(self, uid: str | None, version: str | None) -> Any:
        json = self._statuses.get((uid, version))
        return (msgspec.json.decode(json).get("status") or {}) if json else ABSENT

    def is_whole(self, copy: Object) -> bool:
        return id(copy.get("metadata", {}).get("uid")) in self._uids

    def latest(self, resource: Resource, key: str) -> Object | None:
        """The uid, version, owners and status of the last answer about an object."""
        json = self._latest.get((resource, key))
        return msgspec.json.decode(json) if json else None

    def forget(self, resource: Resource, key: str) -> None:
        self._latest.pop((resource, key), None)


def _keep(memory: OrderedDict[Any, Any], key: object, value: object) -> None:
    memory[key] = value
    if len(memory) > REMEMBERED:
        memory.popitem(last=False)
