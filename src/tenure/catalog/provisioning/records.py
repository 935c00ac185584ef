"""Writing the record that lets a restored instance or binding take over, and its labels."""

from contextlib import suppress
from typing import Any

from tenure import ApiError, Object
from tenure.catalog.api.kinds import PROTECTED, RECORD
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.rules.origins import Origin, Record, record_of
from tenure.catalog.rules.parameters import REQUESTED, digests
from tenure.catalog.rules.progress import (
    REPLACED,
    needs_deletion,
)
from tenure.catalog.rules.rotations import kept_ids, other_ids
from tenure.catalog.shared import references
from tenure.objects import annotations_of


async def complete_spec(
    brokered: BrokeredObject,
    spec: Object,
    labels: dict[str, str],
    placement: Object,
    plan: str = "",
) -> None:
    """Store the defaults that the original catalog's webhooks filled in, and the record.

    They go in one write, since the defaults alone would mark a restored copy as its id's owner.
    """
    if needs_deletion(brokered.status):
        placement, plan = brokered.placement, _accepted_plan(brokered)
    await _mark(brokered, spec, labels, await _record(brokered, placement, plan))


async def keep_record(brokered: BrokeredObject) -> None:
    """Copy the stored placement into the annotation that a backup keeps."""
    if not brokered.deleting:
        owed = brokered.placement and needs_deletion(brokered.status)
        await _mark(
            brokered,
            {},
            {},
            await _record(brokered, brokered.placement, _accepted_plan(brokered)) if owed else {},
        )


async def record_holding(brokered: BrokeredObject) -> None:
    """Before a chosen id first shows as Ready, put in the record that it is this object's.

    A backup of a moment in between would restore a service in use as one that was never made. An
    import needs none of this, since its restored copy is imported again.
    """
    old, chosen = record_of(brokered.obj), brokered.origin is not Origin.IMPORTED
    accepted = "externalProperties" in brokered.status and not brokered.deleting
    if old and not old.held and chosen and accepted:
        marks = {
            "annotations": await _record(brokered, brokered.placement, _accepted_plan(brokered))
        }
        # The broker's answer must be stored whatever becomes of this.
        with suppress(ApiError):
            brokered.obj = await brokered.ctx.kube.patch(brokered.obj, {"metadata": marks})


async def _mark(
    brokered: BrokeredObject, spec: Object, labels: Object, annotations: Object
) -> None:
    metadata = brokered.obj["metadata"]
    # An inherited service is safe without the label, which would keep a drill from ending.
    protected = brokered.spec.get("deletionProtection") and not brokered.is_inherited
    labels = labels | {PROTECTED: "true" if protected else None}
    parts = (
        (spec, brokered.spec),
        (labels, metadata.get("labels") or {}),
        (annotations, annotations_of(brokered.obj)),
    )
    if any(stored.get(key) != value for wanted, stored in parts for key, value in wanted.items()):
        marks = {"labels": labels, "annotations": annotations}
        marks["resourceVersion"] = metadata["resourceVersion"]
        brokered.obj = await brokered.ctx.kube.patch(
            brokered.obj, {"metadata": marks, "spec": spec}
        )


def _accepted_plan(brokered: BrokeredObject) -> str:
    return "" if brokered.is_binding else references.accepted_plan(brokered.current)


async def _record(brokered: BrokeredObject, placement: Any, plan: str) -> dict[str, str]:
    status, old = brokered.status, record_of(brokered.obj)
    held = brokered.origin in (Origin.CREATED, Origin.RESTORED) or "externalProperties" in status
    identifier, home = brokered.spec.get("externalID") or brokered.uid, await brokered.home()
    record = Record(1, identifier, held, home, placement, plan, other_ids(status))
    record.kept, record.unusable = kept_ids(status), bool(status.get("unusable"))
    record.cluster, record.inherited = brokered.cluster, brokered.inherited
    record.replaced = status.get(REPLACED, {}).get("certainty", "")
    if not brokered.is_binding:
        record.parameters = status.get("externalProperties", {}).get(
            REQUESTED, digests(brokered.spec)
        )
    if old and brokered.origin is Origin.RESTORED and "externalProperties" not in status:
        record.kept, record.parameters = old.kept, old.parameters
    return {RECORD: record.encode()}
