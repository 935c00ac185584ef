"""Trimming a CRD's stored versions, and relabelling the managed fields that name them."""

import asyncio
from dataclasses import dataclass
from datetime import datetime

from tenure.admin.content import get_or_none
from tenure.kube.client import MERGE_PATCH, Client
from tenure.kube.errors import ApiError
from tenure.kube.resources import CRDS, Object
from tenure.kube.retry import Retry
from tenure.kube.survey import Served, storage_hash
from tenure.kube.throttle import Throttle

# Discovery shows only one API server, so the others get this long to notice a new version.
SETTLING = 5.0


@dataclass(frozen=True)
class Versions:
    """A CRD's versions at one moment: the storage version, the stored and the defined ones."""

    name: str
    # The CRD's uid and generation, so any change to the CRD's spec gives a new revision.
    revision: str
    storage: str
    stored: tuple[str, ...]
    defined: tuple[str, ...]
    changed_at: float

    @property
    def trimmable(self) -> list[str]:
        return [version for version in self.stored if version != self.storage]

    def in_force(self, served: Served) -> bool:
        resource = served.resource
        return served.storage_hash == storage_hash(resource.group, self.storage, resource.kind)

    def mended(self, entries: list[Object]) -> list[Object]:
        """Relabel the managed fields of trimmed and undefined versions with the storage version.

        Server-side apply fails on an entry whose version the CRD no longer has.
        """
        merged: dict[tuple[object, ...], Object] = {}
        for entry in entries:
            group, _, version = entry["apiVersion"].rpartition("/")
            if version in self.trimmable or version not in self.defined:
                entry = entry | {"apiVersion": f"{group}/{self.storage}"}
            key = tuple(entry.get(k) for k in ("manager", "operation", "subresource", "apiVersion"))
            if twin := merged.get(key):
                fields = _union(twin.get("fieldsV1", {}), entry.get("fieldsV1", {}))
                entry = entry | {"fieldsV1": fields}
            merged[key] = entry
        return list(merged.values())


def _union(left: Object, right: Object) -> Object:
    """Merge two fieldsV1 trees. A field is itself owned if it is empty or has the key `.`."""
    merged = left | right
    for key in left.keys() & right.keys():
        if left[key] != right[key]:
            merged[key] = _union(left[key] or {".": {}}, right[key] or {".": {}})
    return merged


def versions_in(crd: Object) -> Versions:
    metadata, versions = crd["metadata"], crd["spec"]["versions"]
    times = [e["time"] for e in metadata.get("managedFields") or [] if "time" in e]
    return Versions(
        metadata["name"],
        f"{metadata['uid']}/{metadata['generation']}",
        next(version["name"] for version in versions if version["storage"]),
        tuple(crd.get("status", {}).get("storedVersions") or ()),
        tuple(version["name"] for version in versions),
        datetime.fromisoformat(max(times, default=metadata["creationTimestamp"])).timestamp(),
    )


async def settled_versions(client: Client, served: Served) -> Versions | None:
    """Return the versions of the resource's CRD, if any, once every API server should use them."""
    resource = served.resource
    # A CRD's group must have a dot.
    if "." not in resource.group:
        return None
    crd = await get_or_none(Throttle(client, None, Retry.REFUSALS), CRDS, None, resource.name)
    if not crd:
        return None
    versions = versions_in(crd)
    if versions.trimmable:
        age = (client.server_time() or 0) - versions.changed_at
        await asyncio.sleep(min(SETTLING + 1 - age, SETTLING))
    return versions


async def trim(client: Client, before: Versions) -> bool:
    """Trim to the storage version. Return False if the CRD has changed since the pass began."""
    api = Throttle(client, None, Retry.REFUSALS)
    crd = await get_or_none(api, CRDS, None, before.name)
    if not crd or versions_in(crd).revision != before.revision:
        return False
    patch = {
        "metadata": {"resourceVersion": crd["metadata"]["resourceVersion"]},
        "status": {"storedVersions": [before.storage]},
    }
    path = CRDS.path(None, before.name, "status")
    try:
        await api.request("PATCH", path, body=patch, content_type=MERGE_PATCH)
    except ApiError as error:
        if not error.is_conflict(CRDS):
            raise
        return False
    return True
