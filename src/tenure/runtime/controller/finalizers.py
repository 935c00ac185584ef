"""When a controller's finalizer is added to an object, and when it is removed.

The finalizer is stored before the object's first reconcile, so whatever a reconcile creates is
covered by a clean-up. After a deletion, the clean-up runs in place of the reconciler, and the
finalizer is removed only once the clean-up has returned without a requeue. A crash between those
two steps repeats the clean-up, which must therefore be safe to repeat. Nothing is cleaned up if
somebody else removes the finalizer.
"""

from enum import Enum, auto

from tenure.kube.errors import ApiError
from tenure.kube.objects import finalizer_addition, finalizer_removal, finalizers_of
from tenure.kube.resources import Object, Resource
from tenure.runtime.client.kube import Kube
from tenure.runtime.client.ownership import Writer, entries

# kopf adds this for a delete handler, and also for a timer or a daemon.
KOPF = "kopf.zalando.org/KopfFinalizerMarker"


class Step(Enum):
    """What a worker has to do with an object."""

    ADD_THEN_RECONCILE = auto()
    RECONCILE = auto()
    CLEAN_UP = auto()
    NOTHING = auto()


def next_step(obj: Object, finalizer: str) -> Step:
    """Choose the step for `obj`. `finalizer` is empty for a controller that has none."""
    present = finalizer in finalizers_of(obj)
    if "deletionTimestamp" in obj["metadata"]:
        return Step.CLEAN_UP if present else Step.NOTHING
    return Step.ADD_THEN_RECONCILE if finalizer and not present else Step.RECONCILE


def was_added_by(writer: Writer, obj: Object, finalizer: str) -> bool:
    """Operators that divide a resource by selectors can share one finalizer's name."""
    written = (each.get("fieldsV1", {}) for each in entries(obj) if writer.is_me(each))
    added = (fields.get("f:metadata", {}).get("f:finalizers", ()) for fields in written)
    return any(f'v:"{finalizer}"' in names for names in added)


async def add(kube: Kube, obj: Object, finalizer: str) -> Object:
    return await kube.patch(obj, finalizer_addition(obj, finalizer))


async def remove(kube: Kube, obj: Object, finalizer: str, resource: Resource) -> None:
    """Remove the finalizer. An object that is gone, or already lacks the finalizer, is no error."""
    try:
        if finalizer in finalizers_of(obj):
            await kube.patch(obj, finalizer_removal(obj, finalizer))
    except ApiError as error:
        if not error.is_missing(resource):
            raise
