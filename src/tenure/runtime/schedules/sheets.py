"""What a schedule's ConfigMaps hold, and how far each can be trusted. No I/O and no clock.

A schedule without `each` has one ConfigMap. One with `each` has a head, and spreads its objects'
claims over a fixed number of pages, so that a role can name them all.
"""

from datetime import datetime
from enum import Enum, auto

import msgspec
from msgspec.structs import replace

from tenure.kube.resources import Object
from tenure.manifests.objects import app_name
from tenure.runtime.schedules.claims import Claim, State

LABEL = "tenure.dev/schedule"
# Only the ConfigMaps of version 1 lack this label.
FORMAT_LABEL = "tenure.dev/schedule-format"
PAGES = 64
# The namespace whose uid tells one cluster from another.
LANDMARK = "kube-system"


class Sheet(msgspec.Struct, frozen=True, omit_defaults=True):
    """The content of one ConfigMap."""

    # Every slot that has been claimed after this moment shows here.
    since: datetime
    # By the object's key. The key of a schedule without `each` is empty.
    claims: dict[str, Claim] = {}
    # In a head: the pages that have been created, and when it was converted from version 1.
    pages: frozenset[int] = frozenset()
    converted: datetime | None = None


class Origin(Enum):
    """How a ConfigMap came to be as it is."""

    WRITTEN = auto()
    # From a backup of this cluster, where later slots may have run.
    PUT_BACK = auto()
    # From a backup of another cluster, whose objects had other uids.
    MOVED = auto()


def sheet_name(lock: str, schedule: str, page: int | None = None) -> str:
    return f"{app_name(lock)}.{schedule}" + ("" if page is None else f".{page}")


def decode(data: Object) -> Sheet:
    if data.get("version") == "2":
        return msgspec.json.decode(data.get("records", ""), type=Sheet)
    claim = msgspec.convert(data, Claim)
    return Sheet(claim.slot, {"": claim})


def encode(sheet: Sheet) -> Object:
    if claim := sheet.claims.get(""):
        return {"version": "1", **msgspec.to_builtins(claim)}
    # A replica that knows only version 1 cannot read this slot, and so runs nothing.
    records = msgspec.json.encode(sheet, order="deterministic").decode()
    return {"version": "2", "slot": "see records", "records": records}


def origin(stored: Object, manager: str, cluster: str) -> Origin:
    """Each write names the ConfigMap's own uid and the cluster, and is made as `manager`."""
    data, metadata = stored["data"], stored["metadata"]
    ours = [each for each in metadata.get("managedFields") or () if each["manager"] == manager]
    owned = {key for each in ours for key in each.get("fieldsV1", {}).get("f:data", ())}
    needed = {"f:records"} if data.get("version") == "2" else {"f:slot", "f:state"}
    if ours and not needed <= owned:
        return Origin.PUT_BACK
    if data.get("home") in (None, metadata["uid"]):
        return Origin.WRITTEN
    elsewhere = cluster and data.get("cluster") not in (None, "", cluster)
    return Origin.MOVED if elsewhere else Origin.PUT_BACK


def trusted(sheet: Sheet, source: Origin, now: datetime) -> Sheet:
    """Return what it is safe to go on from."""
    if source is Origin.MOVED:
        return replace(sheet, claims={k: replace(v, uid="") for k, v in sheet.claims.items()})
    if source is Origin.PUT_BACK:
        claims = {
            key: Claim(max(claim.slot, now), State.DECLARED, claim.times, uid=claim.uid)
            for key, claim in sheet.claims.items()
        }
        return replace(sheet, since=now, claims=claims)
    return sheet
