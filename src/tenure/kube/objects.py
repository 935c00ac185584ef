"""What every Kubernetes object has: a key, owners, finalizers and status conditions."""

from datetime import UTC, datetime
from typing import Any

from tenure.kube.resources import Object


def now() -> str:
    """Return the time, as Kubernetes writes it."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def set_condition(
    status: Object,
    kind: str,
    value: bool | None,
    reason: str,
    message: str = "",
    *,
    generation: int | None = None,
) -> None:
    """Set the condition of type `kind` in `status`. None means Unknown.

    Its time moves only when its value does, so setting it again changes nothing.
    """
    text = "Unknown" if value is None else str(bool(value))
    conditions = status["conditions"] = status.get("conditions") or []
    old = get_condition(status, kind)
    since = old.get("lastTransitionTime") if old and old.get("status") == text else None
    new: Object = {"type": kind, "status": text, "reason": reason, "message": message}
    new["lastTransitionTime"] = since or now()
    if generation is not None:
        new["observedGeneration"] = generation
    if old is None:
        conditions.append(new)
    else:
        conditions[conditions.index(old)] = new


def get_condition(status: Object | None, kind: str) -> Object | None:
    """Return the condition of type `kind` in `status`, or None if there is none."""
    conditions = (status or {}).get("conditions") or []
    return next((each for each in conditions if each.get("type") == kind), None)


def true_condition(status: Object | None, kind: str) -> Object | None:
    """Return the condition of type `kind` in `status`, but only while it is True."""
    condition = get_condition(status, kind)
    return condition if condition and condition.get("status") == "True" else None


def remove_condition(status: Object, kind: str) -> None:
    """Take the condition of type `kind` out of `status`."""
    conditions = status.get("conditions") or []
    status["conditions"] = [each for each in conditions if each.get("type") != kind]


def key_of(obj: Object) -> str:
    """Return `namespace/name`, or the name alone for a cluster-scoped object."""
    return join_key(obj["metadata"].get("namespace"), obj["metadata"]["name"])


def join_key(namespace: str | None, name: str) -> str:
    """Return the key that `key_of` gives for an object of this name."""
    return f"{namespace}/{name}" if namespace else name


def annotations_of(obj: Object) -> dict[str, str]:
    """Return an object's annotations, which may be none."""
    return obj["metadata"].get("annotations") or {}


def owners_of(obj: Object) -> list[Object]:
    """Return an object's owner references, which may be none."""
    return obj["metadata"].get("ownerReferences") or []


def controller_of(obj: Object) -> Object | None:
    """Return the reference to the one owner that manages `obj`, if there is such an owner."""
    return next((owner for owner in owners_of(obj) if owner.get("controller")), None)


def is_owned_by(obj: Object, uid: str) -> bool:
    """Whether an owner of `obj` has this uid."""
    return any(owner["uid"] == uid for owner in owners_of(obj))


def finalizers_of(obj: Object) -> list[str]:
    """Return an object's finalizers, which may be none."""
    return obj["metadata"].get("finalizers") or []


def finalizer_addition(obj: Object, name: str) -> Object:
    """Return a merge patch that adds a finalizer.

    The patch is conditional on the version of `obj`, so it neither drops a finalizer that was
    added meanwhile nor arrives after a deletion.
    """
    finalizers = list(dict.fromkeys([*finalizers_of(obj), name]))
    version = obj["metadata"]["resourceVersion"]
    return {"metadata": {"finalizers": finalizers, "resourceVersion": version}}


def finalizer_removal(obj: Object, name: str) -> list[Object]:
    """Return a JSON patch that removes a finalizer of `obj`, and fails if that has moved."""
    path = f"/metadata/finalizers/{finalizers_of(obj).index(name)}"
    return [{"op": "test", "path": path, "value": name}, {"op": "remove", "path": path}]


def without_nulls(value: Any) -> Any:
    """Drop the fields that are None, which is how a type says that a field is not set."""
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if isinstance(value, list) else value
