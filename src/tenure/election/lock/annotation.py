"""The election record as ConfigMaps and Endpoints carry it: read leniently, written exactly."""

import re
from typing import Any

import msgspec

from tenure.election.core.record import Record

LEADER = "control-plane.alpha.kubernetes.io/leader"
INT32_MAX = 2**31 - 1
# How Java's Duration prints itself.
ISO_DURATION = re.compile(r"PT(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?")


def read_record(text: str) -> Record:
    """Raise `ValueError`, with the cause, unless it is certain who holds it and for how long."""
    try:
        fields = msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        raise ValueError("it is not a JSON object") from None
    # Go matches keys without regard to case.
    fields = {key.lower(): value for key, value in fields.items()}
    if fields and not fields.keys() & {"holderidentity", "leasedurationseconds", "leaseduration"}:
        raise ValueError("it has no holderIdentity")
    holder = fields.get("holderidentity")
    if not isinstance(holder, str | None):
        raise ValueError("its holderIdentity is not text")
    duration = fields.get("leasedurationseconds") or fields.get("leaseduration") or 0
    transitions = str(fields.get("leadertransitions"))
    return Record(
        holder or "",
        _seconds(duration) if holder else 0,
        str(fields.get("acquiretime") or ""),
        str(fields.get("renewtime") or ""),
        min(int(transitions[:11]), INT32_MAX) if transitions.isdecimal() else 0,
    )


def _seconds(value: object) -> float:
    try:
        if iso := ISO_DURATION.fullmatch(str(value)):
            hours, minutes, seconds = (float(part or 0) for part in iso.groups())
            total = 3600 * hours + 60 * minutes + seconds
        else:
            total = float(str(value))
    except ValueError:
        total = -1
    if not 0 <= total <= INT32_MAX:
        raise ValueError("its lease duration is not a number of seconds")
    return total


def record_fields(record: Record) -> dict[str, object]:
    """client-go's keys, in its order."""
    record = record.in_whole_seconds()
    return {
        "holderIdentity": record.holder,
        "leaseDurationSeconds": int(record.duration),
        "acquireTime": record.acquire_time,
        "renewTime": record.renew_time,
        "leaderTransitions": record.transitions,
    }
