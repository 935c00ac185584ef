"""Keeping the volumes and snapshots that the deletion of an orphan would erase."""

from collections.abc import Iterable
from dataclasses import dataclass

from tenure.admin.content import Item
from tenure.errors import TenureError
from tenure.kube.client import MERGE_PATCH, Client
from tenure.kube.errors import KubeError
from tenure.kube.listwatch import Selection, pages
from tenure.kube.resources import Resource
from tenure.kube.throttle import Throttle

RETAIN = "Retain"
SNAPSHOTS, GROUP_SNAPSHOTS = "snapshot.storage.k8s.io", "groupsnapshot.storage.k8s.io"
# By the resource of a claim: the plural and kind of what holds its data, and the fields of that
# object's spec that name the claim and say what happens when the claim goes.
BACKING = {
    "persistentvolumeclaims": (
        ("persistentvolumes", "PersistentVolume"),
        "claimRef",
        "persistentVolumeReclaimPolicy",
    ),
    f"volumesnapshots.{SNAPSHOTS}": (
        ("volumesnapshotcontents", "VolumeSnapshotContent"),
        "volumeSnapshotRef",
        "deletionPolicy",
    ),
    f"volumegroupsnapshots.{GROUP_SNAPSHOTS}": (
        ("volumegroupsnapshotcontents", "VolumeGroupSnapshotContent"),
        "volumeGroupSnapshotRef",
        "deletionPolicy",
    ),
}


@dataclass(frozen=True)
class Volume:
    """A volume or snapshot that is erased with its `claim`, because of its `policy` field."""

    resource: Resource
    name: str
    policy: str
    claim: Item

    def __str__(self) -> str:
        return f"{self.resource.name}/{self.name}"

    @property
    def erasure(self) -> str:
        """The command that erases the data once the claim is gone."""
        patch = (
            f"""kubectl patch {self} --type=merge -p '{{"spec":{{"{self.policy}":"Delete"}}}}'"""
        )
        # Kubernetes deletes a released volume by itself, but not a snapshot's content.
        return f"{patch} && kubectl delete {self}" if self.resource.group else patch

    async def retain(self, api: Throttle) -> None:
        patch, path = {"spec": {self.policy: RETAIN}}, self.resource.path(name=self.name)
        try:
            await api.request("PATCH", path, body=patch, content_type=MERGE_PATCH)
        except KubeError as error:
            raise TenureError(
                f"cannot keep {self}, so {self.claim} was not deleted: {error}; "
                f"set its {self.policy} to {RETAIN}, and run the repair again"
            ) from None


async def endangered(client: Client, items: Iterable[Item]) -> list[Volume]:
    """Return the volumes and snapshots that would be erased if `items` were deleted."""
    claims = {(i.resource, i.namespace, i.name): i for i in items if i.resource.name in BACKING}
    found = []
    for kind in dict.fromkeys(claim.resource for claim in claims.values()):
        names, reference, policy = BACKING[kind.name]
        resource = Resource(kind.group, kind.version, *names, namespaced=False)
        try:
            listed = [obj async for page, _ in pages(client, Selection(resource)) for obj in page]
        except KubeError as error:
            raise TenureError(
                f"cannot list {resource.name}, whose data a repair could erase: {error}; "
                "mend that, and run the repair again"
            ) from None
        for obj in listed:
            bound = obj["spec"].get(reference) or {}
            claim = claims.get((kind, bound.get("namespace", ""), bound.get("name", "")))
            if claim and bound.get("uid", claim.uid) == claim.uid and obj["spec"][policy] != RETAIN:
                found.append(Volume(resource, obj["metadata"]["name"], policy, claim))
    return found
