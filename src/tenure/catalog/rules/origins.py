"""Whose the thing behind an `externalID` is, and the record of that which a backup keeps. No I/O.

A restore re-creates an object with its spec, labels and annotations, under a new uid and with no
status. So each object carries its placement in an annotation too.
"""

from enum import StrEnum
from typing import NotRequired, TypedDict

import msgspec

from tenure import Object
from tenure.catalog.api.kinds import FAMILIES, INSTANCE_LABEL, RECORD
from tenure.objects import annotations_of


class Origin(StrEnum):
    """How an object came by its id at the broker, which decides what may be deleted there."""

    # The id is the object's own uid, or the broker answered 201. Only this allows a clean-up.
    CREATED = "Created"
    # An earlier copy of the object held the id, or `spec.adopt` says that it is the user's. What
    # the broker has is taken over, and is deleted only with the object.
    RESTORED = "Restored"
    IMPORTED = "Imported"
    # The user chose the id, which may be somebody else's until the broker accepts our request.
    UNKNOWN = "Unknown"


CLAIMED = (Origin.RESTORED, Origin.IMPORTED)


class _Placement(TypedDict):
    """The keys of `status.placement`."""

    brokerName: str
    namespacedBroker: bool
    className: str
    serviceID: str
    planName: str
    planID: str
    instanceID: str
    bindingID: NotRequired[str]
    maximumPollingDuration: NotRequired[int]
    brokerURL: NotRequired[str]


class Home(msgspec.Struct, rename="camel"):
    """Where an object was first requested. A repeated request must tell the broker the same."""

    cluster: str
    namespace: str
    namespace_uid: str
    name: str

    @property
    def context(self) -> Object:
        return {"platform": "kubernetes", "namespace": self.namespace, "clusterid": self.cluster}

    def bind_request(self, placement: Object, parameters: Object) -> Object:
        return {
            "service_id": placement["serviceID"],
            "plan_id": placement["planID"],
            "context": self.context,
            "bind_resource": {"app_guid": self.namespace_uid},
        } | ({"parameters": parameters} if parameters else {})


class Record(msgspec.Struct, rename="camel", omit_defaults=True):
    """The content of the annotation `tenure.dev/placement`. Unknown keys are ignored."""

    version: int
    id: str
    # Whether the id is known to be this object's.
    held: bool
    home: Home
    placement: _Placement
    # The plan as the spec named it when `placement` got its plan.
    plan: str = ""
    # A binding's other ids, during and after a rotation.
    others: list[str] = []
    # Those of them that wait for the next rotation.
    kept: list[str] = []
    # A digest of each of the spec's parameters, as the broker last accepted them.
    parameters: dict[str, str] = {}
    unusable: bool = False
    # The uid of `kube-system` where this was written, and the ids that were not that cluster's own.
    cluster: str = ""
    inherited: list[str] = []
    # Whether the broker made an empty instance in place of a lost one: `maybe` or `yes`.
    replaced: str = ""

    def encode(self) -> str:
        return msgspec.json.encode(self, order="sorted").decode()


def record_of(obj: Object) -> Record | None:
    """Return the object's record, unless it has none or was copied from an object of another id."""
    try:
        record = msgspec.json.decode(annotations_of(obj).get(RECORD, ""), type=Record)
    except msgspec.DecodeError:
        return None
    return record if record.id == obj["spec"].get("externalID") else None


def origin_of(obj: Object) -> Origin:
    spec, status = obj["spec"], obj.get("status") or {}
    given = spec.get("externalID")
    record = None if status else record_of(obj)
    restored = status.get("origin") == Origin.RESTORED or (record and record.held)
    if given and spec.get("adopt") and not restored:
        return Origin.IMPORTED
    if status.get("origin") in (Origin.CREATED, Origin.RESTORED, Origin.UNKNOWN):
        return Origin(status["origin"])
    if not given or given == obj["metadata"]["uid"]:
        return Origin.CREATED
    if status:
        return Origin.UNKNOWN
    if record:
        return Origin.RESTORED if record.held else Origin.UNKNOWN
    # Tenure 0.1.0 and the original catalog kept no record, but only a controller writes these.
    resolved = any(spec.get(family.field("ClassRef")) for family in FAMILIES)
    labelled = INSTANCE_LABEL in (obj["metadata"].get("labels") or {})
    return Origin.RESTORED if resolved or labelled else Origin.UNKNOWN
