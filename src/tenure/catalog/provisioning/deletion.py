"""Whether the deletion of an object may become a DELETE at its broker."""

import time
from collections.abc import Callable
from contextlib import suppress

from tenure import ApiError, Object, key_of
from tenure.catalog.api.kinds import (
    BINDINGS,
    CRDS,
    DELETE_ANYWAY,
    DEPROVISION_ALL,
    INSTANCES,
    SIGNING,
    hashed_labels,
    name_of,
)
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.rules.inheritance import IN_USE, all_ids
from tenure.catalog.rules.origins import Origin, record_of
from tenure.catalog.rules.problems import DELETION_BLOCKED, Blocked
from tenure.catalog.rules.progress import (
    IMPORT_CREATED,
    REPLACED,
    is_owed,
    is_unproven,
    needs_deletion,
)
from tenure.catalog.rules.rotations import forget, moment
from tenure.catalog.shared.catalog import claims_of, placement_of
from tenure.log import log
from tenure.objects import annotations_of

RETAIN = "set spec.deletionPolicy to Retain, or run tenure catalog abandon"
UNPROVEN = (
    "what the broker has under its externalID may not be this object's. To leave that, "
    f"{RETAIN}. To delete it all the same, annotate this object with {DELETE_ANYWAY}=true"
)
SIGNATURE_PATIENCE = 5.0


def check_protection(brokered: BrokeredObject) -> None:
    """The admission policy refuses such a deletion, but the policy may not be installed."""
    under_way = brokered.is_being_removed and brokered.status["asyncOpInProgress"]
    if brokered.spec.get("deletionProtection") and not (under_way or is_discarded_copy(brokered)):
        message = "it is protected; to go on, set spec.deletionProtection to false"
        raise Blocked(DELETION_BLOCKED, message)


async def check_asked(brokered: BrokeredObject) -> None:
    """Hold an object that was deleted only because its CRD was."""
    if brokered.is_being_removed or brokered.spec.get("deletedBy"):
        return
    name = (BINDINGS if brokered.is_binding else INSTANCES).name
    try:
        # A cache could show the object's deletion before the CRD's.
        crd = await brokered.ctx.kube.get(f"{CRDS}/v1", name) or {"metadata": {}}
    except ApiError as error:
        if error.status != 403:
            raise
        advice = "apply the output of this version's tenure manifests"
        raise Blocked(DELETION_BLOCKED, f"the manager may not get its CRD; {advice}") from None
    since = crd["metadata"].get("deletionTimestamp")
    with_it = since and brokered.obj["metadata"]["deletionTimestamp"] >= since
    if with_it and annotations_of(crd).get(DEPROVISION_ALL) != "true":
        raise Blocked(
            DELETION_BLOCKED,
            f"its CRD is being deleted, and nobody asked to delete it at the broker. To keep it "
            f"there, {RETAIN}. To delete them all there, run kubectl annotate crd {name} "
            f"{DEPROVISION_ALL}=true",
        )


def wait_for_signature(brokered: BrokeredObject) -> float:
    """Return how long to wait for the `spec.deletedBy` that a command has announced."""
    if SIGNING not in annotations_of(brokered.obj) or brokered.spec.get("deletedBy"):
        return 0
    age = time.time() - (moment(brokered.obj["metadata"]["deletionTimestamp"]) or 0)
    return 1 if abs(age) < SIGNATURE_PATIENCE else 0


def check_proven(brokered: BrokeredObject) -> None:
    if is_unproven(brokered.status) and not _is_forced(brokered):
        raise Blocked(DELETION_BLOCKED, UNPROVEN)


def is_discarded_copy(brokered: BrokeredObject) -> bool:
    """Whether it goes with its namespace, and has no id but inherited ones."""
    inherited = brokered.inherited == all_ids(brokered.current)
    return brokered.deleting and inherited and _loses_namespace(brokered)


def check_discarded(brokered: BrokeredObject) -> None:
    """Deleting a namespace ends a drill. Whoever deletes one object may mean its service too."""
    if not _loses_namespace(brokered):
        raise Blocked(
            DELETION_BLOCKED,
            f"{IN_USE}. To delete it at the broker, run tenure catalog claim. To leave it there, "
            f"{RETAIN}",
        )


def _loses_namespace(brokered: BrokeredObject) -> bool:
    namespace = brokered.catalog.namespaces.get(brokered.namespace)
    return not namespace or "deletionTimestamp" in namespace["metadata"]


async def leave_retired(brokered: BrokeredObject) -> None:
    """Give up the inherited ids of a deleted binding whose current id is this cluster's own."""
    _tell_kept(brokered, brokered.inherited, IN_USE)
    for each in [r for r in brokered.status["retired"] if r["id"] in brokered.inherited]:
        forget(brokered.status, each)
    brokered.inherit([])
    await brokered.save(intent=True)


def is_cancelled_import(brokered: BrokeredObject) -> bool:
    """Deleting an import that never succeeded must not delete what it was meant to take over."""
    status = brokered.status
    succeeded = "externalProperties" in status and REPLACED not in status
    if brokered.origin is not Origin.IMPORTED or succeeded:
        return False
    if brokered.is_being_removed or status.get(IMPORT_CREATED) == "yes" or _is_forced(brokered):
        return False
    if IMPORT_CREATED in status or REPLACED in status:
        raise Blocked(DELETION_BLOCKED, UNPROVEN)
    return True


def _is_forced(brokered: BrokeredObject) -> bool:
    return annotations_of(brokered.obj).get(DELETE_ANYWAY) == "true"


async def require_no_bindings(brokered: BrokeredObject) -> None:
    def bound(bindings: list[Object]) -> list[str]:
        return [b["metadata"]["name"] for b in bindings if is_owed(brokered.catalog.latest(b))]

    names = bound(brokered.catalog.bindings.list("instance", key_of(brokered.obj)))
    if not names and not brokered.is_being_removed:
        # A new leader's cache may not show its predecessor's last binding yet.
        labels = hashed_labels({"spec.instanceRef.name": brokered.obj["metadata"]["name"]})
        selector = ",".join(map("=".join, labels.items()))
        kube = brokered.ctx.kube
        names = bound(await kube.list(name_of(BINDINGS), brokered.namespace, labels=selector))
    if names:
        message = f"its bindings must be deleted first: {', '.join(names[:5])}"
        raise Blocked("DeprovisionBlockedByExistingCredentials", message)


async def heir_of(brokered: BrokeredObject, placement_for: Callable[[Object], Object]) -> str:
    """Name a restored or imported copy that is waiting for this object's id, if there is one."""
    mine = brokered.placement.get("bindingID")
    claims = claims_of(brokered.obj, brokered.placement, by_url=True)
    for other in [] if brokered.is_being_removed else _namesakes(brokered):
        with suppress(Blocked):
            if not is_owed(other) or placement_of(other):
                continue
            theirs, record = (
                brokered.catalog.followed(other, placement_for(other)),
                record_of(other),
            )
            # A copy from before a rotation knows nothing of the current binding.
            knows = mine in (theirs.get("bindingID"), *(record.others if record else ()))
            same = knows and claims & claims_of(other, theirs, by_url=True)
            if same and _stays(await brokered.ctx.kube.fresh(other)):
                return key_of(other)
    return ""


async def holder_of(brokered: BrokeredObject, placement: Object | None) -> str:
    """Name the object that keeps the id which a deleted copy never got, if there is one.

    A holder that is being deleted may count on the copy as its heir, so the copy must outlast it.
    """
    rivals = brokered.rivals(placement) if placement else set()
    for other in _namesakes(brokered):
        holds = key_of(other) in rivals if placement else needs_deletion(other.get("status") or {})
        latest = await brokered.ctx.kube.fresh(other) if holds else None
        if latest and (_stays(latest) or latest["spec"].get("deletionPolicy") == "Retain"):
            return key_of(other)
    return ""


def _namesakes(brokered: BrokeredObject) -> list[Object]:
    """Return the other objects that have this one's externalID, at any broker."""
    found = brokered.cache.list("externalID", brokered.spec.get("externalID") or brokered.uid)
    return [each for each in found if each["metadata"]["uid"] != brokered.uid]


def _stays(obj: Object | None) -> bool:
    return bool(obj and "deletionTimestamp" not in obj["metadata"])


async def release(brokered: BrokeredObject, why: str) -> float:
    """Let a deleted object go with no DELETE, and say what is left."""
    # This is said first, since the status may be the last record of these ids.
    brokered.progress.release("Retained", _tell_kept(brokered, all_ids(brokered.current), why))
    await brokered.save(intent=True)
    return 0


def _tell_kept(brokered: BrokeredObject, ids: list[str], why: str) -> str:
    obj, broker = brokered.obj, brokered.placement.get("brokerName")
    message = f"the broker {f'{broker} ' if broker else ''}keeps {', '.join(ids)}, because {why}"
    log.info("%s %s: %s", obj["kind"], key_of(obj), message)
    namespace = brokered.catalog.namespaces.get(brokered.namespace)
    if namespace and _loses_namespace(brokered):
        # A terminating namespace takes no Events. Those about it are kept in `default`.
        about = namespace | {"apiVersion": "v1", "kind": "Namespace"}
        brokered.ctx.event(about, "Retained", f"{obj['kind']} {key_of(obj)}: {message}")
    else:
        brokered.ctx.event(obj, "Retained", message)
    return message
