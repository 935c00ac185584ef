"""Status conditions."""

from datetime import UTC, datetime

from tenure.kube.resources import Object


def now() -> str:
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
    old = next((each for each in conditions if each.get("type") == kind), None)
    since = old.get("lastTransitionTime") if old and old.get("status") == text else None
    new: Object = {"type": kind, "status": text, "reason": reason, "message": message}
    new["lastTransitionTime"] = since or now()
    if generation is not None:
        new["observedGeneration"] = generation
    if old is None:
        conditions.append(new)
    else:
        conditions[conditions.index(old)] = new
