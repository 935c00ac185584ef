"""Which of an object's ids another cluster may still be using. No I/O.

Clusters cannot see each other, so a copy that was restored from another cluster cannot tell a drill
from a disaster. Its ids are *inherited*: they are used, but neither updated nor deleted at the
broker, until the user claims the object. A cluster is known by the uid of its `kube-system`, and
not by `--cluster-id`, which two clusters may share.
"""

from tenure import Object, set_condition
from tenure.catalog.api.kinds import CLAIMED_BY
from tenure.catalog.rules.origins import Origin, origin_of, record_of
from tenure.catalog.rules.progress import needs_deletion
from tenure.catalog.rules.rotations import other_ids
from tenure.objects import annotations_of, remove_condition

CONDITION, UNCLAIMED = "Claimed", "NotClaimed"
IN_USE = "another cluster may still be using it"
ADVICE = "once none does, run tenure catalog claim"


def current_id(obj: Object) -> str:
    """Return the id under which the broker has the instance, or the binding that is in use."""
    record = record_of(obj)
    placement = (obj.get("status") or {}).get("placement") or (record.placement if record else {})
    key = "bindingID" if "instanceRef" in obj["spec"] else "instanceID"
    return str(placement.get(key) or obj["spec"].get("externalID") or obj["metadata"]["uid"])


def all_ids(obj: Object) -> list[str]:
    status, record = obj.get("status") or {}, record_of(obj)
    others = record.others if record and not status.get("placement") else other_ids(status)
    return [current_id(obj), *others]


def inherited_ids(obj: Object, cluster: str, home_uid: str = "") -> list[str]:
    """`home_uid` is the uid that the namespace of the record's `home` has in this cluster."""
    if annotations_of(obj).get(CLAIMED_BY) == cluster:
        return []
    status, record = obj.get("status") or {}, record_of(obj)
    placed = "placement" in status or needs_deletion(status)
    if not record:
        # A copy of an imported object is a copy all the same.
        copied = origin_of(obj | {"spec": obj["spec"] | {"adopt": False}}) is Origin.RESTORED
        foreign = copied and not placed
    elif record.cluster:
        foreign = record.cluster != cluster
    else:
        # A record of Tenure 0.1.0 says only where the object began. What that release took over
        # here stays ours, but any other status that began elsewhere came with a backup.
        began_here = cluster == record.home.cluster or home_uid == record.home.namespace_uid
        foreign = not began_here and not (placed and origin_of(obj) is Origin.RESTORED)
    # A user may drop the annotation, and a restore may overwrite the status, so both count.
    known = {*status.get("inherited", ()), *(record.inherited if record else ())}
    return [each for each in all_ids(obj) if foreign or each in known]


def show(status: Object, ids: list[str], cluster: str) -> None:
    """Say in `status` which ids are inherited, and what a claim by this cluster would be."""
    if ids:
        status |= {"inherited": ids, "claimAs": cluster}
        message = f"{IN_USE}, so the broker is not asked to update or delete it; {ADVICE}"
        set_condition(status, CONDITION, False, UNCLAIMED, message)
    elif status.pop("inherited", None):
        status.pop("claimAs", None)
        remove_condition(status, CONDITION)
