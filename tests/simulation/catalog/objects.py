"""Objects in memory, with as much of Kubernetes' bookkeeping as the catalog's decisions read."""

import types
from collections.abc import Mapping

import msgspec

from tenure import ApiError
from tenure.kube.objects import join_key, key_of

PLURALS = {"ClusterServiceClass": "clusterserviceclasses"}


@types.coroutine
def pause():
    """Let anything else happen, including the death of the caller."""
    yield


def clone(obj):
    return msgspec.json.decode(msgspec.json.encode(obj))


def plural_of(obj):
    return PLURALS.get(obj["kind"], obj["kind"].lower() + "s")


def merged(old, patch):
    if not isinstance(patch, Mapping):
        return patch
    result = dict(old) if isinstance(old, Mapping) else {}
    for key, value in patch.items():
        result[key] = merged(result.get(key), value)
    return {key: value for key, value in result.items() if value is not None}


class Objects:
    """The stored objects. `gone` is called with each one that a deletion finally removes."""

    def __init__(self, now, gone):
        self._now, self._gone, self._kinds, self.version = now, gone, {}, 0
        self.events = []

    def of(self, resource):
        return self._kinds.setdefault(resource.partition(".")[0], {})

    def stored(self, obj):
        found = self.of(plural_of(obj)).get(key_of(obj))
        return found if found and found["metadata"]["uid"] == obj["metadata"]["uid"] else None

    def create(self, obj):
        if key_of(obj) in self.of(plural_of(obj)):
            raise ApiError(409, {"reason": "AlreadyExists"})
        born = {"uid": f"uid-{self.version}", "generation": 1, "creationTimestamp": self._now()}
        return self._put(merged(obj, {"metadata": born}))

    def patch(self, obj, patch):
        old = self._guarded(obj, patch.get("metadata", {}).get("resourceVersion"))
        new = merged(old, patch)
        if new.get("spec") != old.get("spec"):
            new = merged(new, {"metadata": {"generation": old["metadata"]["generation"] + 1}})
        return self._put(new)

    def replace(self, obj, subresource):
        old = self._guarded(obj, obj["metadata"]["resourceVersion"])
        return self._put(old | {"status": obj["status"]} if subresource else obj)

    def delete(self, obj):
        if (old := self.stored(obj)) and "deletionTimestamp" not in old["metadata"]:
            marks = {
                "deletionTimestamp": self._now(),
                "generation": old["metadata"]["generation"] + 1,
            }
            self._put(merged(old, {"metadata": marks}))

    def _guarded(self, obj, version):
        if not (old := self.stored(obj)):
            raise ApiError(404, {"details": {"kind": plural_of(obj)}})
        if version not in (None, old["metadata"]["resourceVersion"]):
            raise ApiError(409, {"reason": "Conflict"})
        return old

    def _put(self, obj):
        self.version += 1
        obj = clone(merged(obj, {"metadata": {"resourceVersion": str(self.version)}}))
        self.of(plural_of(obj))[key_of(obj)] = obj
        if "deletionTimestamp" in obj["metadata"] and not obj["metadata"].get("finalizers"):
            self._gone(self.of(plural_of(obj)).pop(key_of(obj)))
        return clone(obj)


class Cache:
    """Stands in for `tenure.Cache`. It is never behind, which only the sandbox tests vary."""

    def __init__(self, objects, resource, indexes):
        self._objects, self._resource, self._indexes = objects, resource, indexes

    def get(self, name, namespace=None):
        return clone(self._objects.of(self._resource).get(join_key(namespace, name)))

    def keys(self, index, value=""):
        stored = self._objects.of(self._resource).items()
        return sorted(key for key, obj in stored if value in self._indexes[index](obj))

    def list(self, index, value=""):
        return [clone(self._objects.of(self._resource)[key]) for key in self.keys(index, value)]


class Kube:
    """Stands in for `tenure.Kube`. Anything may happen before a request, and before its answer."""

    def __init__(self, objects):
        self._objects = objects

    async def _request(self, action):
        await pause()
        result = clone(action())
        await pause()
        return result

    async def get(self, resource, name, namespace=None):
        return await self._request(
            lambda: self._objects.of(resource).get(join_key(namespace, name))
        )

    async def fresh(self, obj):
        return await self._request(lambda: self._objects.stored(obj))

    async def list(self, resource, namespace, labels):
        label, _, value = labels.partition("=")
        return await self._request(
            lambda: [
                obj
                for obj in self._objects.of(resource).values()
                if obj["metadata"]["namespace"] == namespace
                and obj["metadata"].get("labels", {}).get(label) == value
            ]
        )

    async def create(self, obj, owner):
        names = {key: owner["metadata"][key] for key in ("name", "uid")}
        reference = names | {"kind": owner["kind"], "controller": True}
        metadata = {"namespace": owner["metadata"]["namespace"], "ownerReferences": [reference]}
        return await self._request(
            lambda: self._objects.create(merged(obj, {"metadata": metadata}))
        )

    async def patch(self, obj, patch):
        return await self._request(lambda: self._objects.patch(obj, patch))

    async def replace(self, obj, subresource=None):
        return await self._request(lambda: self._objects.replace(obj, subresource))

    async def delete(self, obj):
        await self._request(lambda: self._objects.delete(obj))
