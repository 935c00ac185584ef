"""When a binding's credentials are rotated, as a state machine with no I/O.

`status.successor` is a new binding from before its first request until its credentials are in the
Secret. Its id then becomes the placement's, and the old id waits in `status.retired` to be unbound.
So every id that the broker may hold is in the status at every moment.
"""

from contextlib import suppress
from datetime import UTC, datetime
from math import inf

from tenure import Object, TenureError, set_condition
from tenure.durations import seconds

ROTATED, FAILED = "CredentialsRotated", "RotationFailed"
HOUR = 3600.0
GRACE = HOUR
# A rotation waits while this many old bindings are not unbound yet.
MOST_RETIRED = 32


def moment(text: object) -> float | None:
    """Read a time in a status or in a broker's answer. One with no zone is in UTC."""
    with suppress(TypeError, ValueError, OverflowError):
        parsed = datetime.fromisoformat(text)  # type: ignore[arg-type]
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).astimezone(UTC).timestamp()
    return None


def written(when: float) -> str:
    return datetime.fromtimestamp(when, UTC).isoformat("T", "seconds").replace("+00:00", "Z")


def lifetime(metadata: object) -> Object:
    """Return the times in a broker's binding's `metadata`, as `status.credentials` has them."""
    given = metadata if isinstance(metadata, dict) else {}
    times = {"expiresAt": "expires_at", "renewBefore": "renew_before"}
    return {k: written(at) for k, v in times.items() if (at := moment(given.get(v))) is not None}


def expiry_of(status: Object) -> float:
    at = moment((status.get("credentials") or {}).get("expiresAt"))
    return inf if at is None else at


def other_ids(status: Object) -> list[str]:
    """Return the ids, besides the placement's, that the broker may hold for a binding."""
    others = [*status.get("retired", ()), *filter(None, [status.get("successor")])]
    return [each["id"] for each in others]


def kept_ids(status: Object) -> list[str]:
    return [each["id"] for each in status.get("retired", ()) if "unbindAfter" not in each]


def _setting(binding: Object, name: str, default: float) -> float:
    with suppress(KeyError, TenureError):
        return seconds(binding["spec"]["rotation"][name], name, longest_hours=24 * 36500)
    return default


def _is_requested(binding: Object, status: Object) -> bool:
    return bool(binding["spec"].get("rotationRequests", 0) > status.get("rotationRequests", 0))


def _scheduled(binding: Object, status: Object) -> float:
    """Return when the interval, or the broker's times, call for a rotation."""
    times = status.get("credentials") or {}
    issued = moment(times.get("issuedAt"))
    due = (issued or moment(binding["metadata"]["creationTimestamp"]) or 0) + _setting(
        binding, "interval", inf
    )
    if (binding["spec"].get("rotation") or {}).get("beforeExpiry") is False:
        return due
    for key, share in (("renewBefore", 0.9), ("expiresAt", 2 / 3)):
        if (end := moment(times.get(key))) is None:
            continue
        if issued is None:
            return min(due, end - HOUR)
        if end > issued:
            return min(due, issued + max(share * (end - issued), 1))
    # A broker that issues expired credentials must not be asked again and again.
    return min(due, issued + HOUR) if issued and len(times) > 1 else due


def rotation_due(binding: Object, status: Object) -> float:
    """Return when the next request for a successor is due."""
    if "successor" in status:
        return 0
    if len(status.get("retired", ())) >= MOST_RETIRED:
        return inf
    at_once = _is_requested(binding, status) or status.get("rebind")
    due = 0 if at_once else _scheduled(binding, status)
    refused = status.get("rotationRefused") or {}
    if refused.get("generation") == binding["metadata"]["generation"]:
        return max(due, (moment(refused["at"]) or 0) + HOUR)
    return due


def unbind_due(retired: Object) -> float:
    """Return when an old binding is unbound. One with no time waits for the next rotation."""
    return moment(retired.get("unbindAfter")) or inf


def revocable(status: Object) -> list[Object]:
    """Return the retired bindings that no other cluster may be using."""
    inherited = status.get("inherited", ())
    return [each for each in status.get("retired", ()) if each["id"] not in inherited]


def next_due(binding: Object, status: Object) -> float:
    return min([rotation_due(binding, status), *map(unbind_due, revocable(status))])


def resume(binding: Object, status: Object, held: str, kept: list[str], now: float) -> None:
    """Go on with the id that a restored Secret has, and give those not `kept` the grace period.

    A backup may have caught a rotation half way. Without the Secret, any of them may be in use.
    """
    end = written(now + _setting(binding, "gracePeriod", GRACE) + 1)
    ids = [status["placement"]["bindingID"], *other_ids(status)]
    status["retired"] = [
        {"id": each} | ({} if each in kept else {"unbindAfter": end})
        for each in ids
        if each != held
    ]
    status["placement"]["bindingID"] = held


def begin(binding: Object, status: Object, new_id: str, now: float, *, rotatable: bool) -> None:
    """Record the intent to bind anew. Store the status before calling the broker."""
    successor = {"id": new_id, "requests": binding["spec"].get("rotationRequests", 0)}
    # The predecessor must be valid. A refusal may mean that the broker no longer has it.
    valid = expiry_of(status) > now and "rotationRefused" not in status
    # A broker may end a predecessor's credentials, which another cluster may be using.
    if rotatable and valid and status["placement"]["bindingID"] not in status.get("inherited", ()):
        successor["predecessor"] = status["placement"]["bindingID"]
    status["successor"] = successor | {"startedAt": written(now)}
    set_condition(status, ROTATED, False, "Rotating", "new credentials are being requested")


def promote(binding: Object, status: Object, now: float) -> None:
    """Make the successor the current binding, once its credentials are in the Secret.

    `status.credentials` must still describe the old credentials.
    """
    successor, placement = status.pop("successor"), status["placement"]
    retired = status.setdefault("retired", [])
    end = now + _setting(binding, "gracePeriod", GRACE)
    retired.append({"id": placement["bindingID"]})
    # A renewal that the user did not set up must not end the old credentials early.
    asked = binding["spec"].get("rotation") or _is_requested(binding, status)
    if now < expiry_of(status) < (end if asked else inf):
        retired[-1]["unbindAfter"] = written(expiry_of(status))
    # Nobody asked to replace credentials that were only missing, and pods may still be using them.
    if not status.pop("rebind", False):
        for each in retired:
            each.setdefault("unbindAfter", written(end + 1))
    placement["bindingID"] = successor["id"]
    status["rotationRequests"] = successor["requests"]
    for stale in ("rotationRefused", "credentials"):
        status.pop(stale, None)
    set_condition(status, ROTATED, True, "Rotated", "the Secret has new credentials")


def give_up(binding: Object, status: Object, now: float, *, final: bool) -> None:
    """Retire a successor that failed. The next attempt gets a new id."""
    successor = status.pop("successor")
    status.setdefault("retired", []).append({"id": successor["id"], "unbindAfter": written(now)})
    if final:
        # The attempt without a predecessor need not wait.
        generation = 0 if "predecessor" in successor else binding["metadata"]["generation"]
        status["rotationRefused"] = {"generation": generation, "at": written(now)}


def forget(status: Object, gone: Object) -> None:
    """Drop a retired binding, once the broker has said that it is gone."""
    if left := [each for each in status.pop("retired") if each is not gone]:
        status["retired"] = left
