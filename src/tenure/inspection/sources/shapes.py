"""The ways in which electors store a lock."""

import re
from collections.abc import Iterator

import msgspec

from tenure.election.core.record import State
from tenure.election.lock.annotation import LEADER, read_record
from tenure.election.lock.formats import annotations_of
from tenure.election.lock.locks import mark_of
from tenure.inspection.evidence import Lock, Source
from tenure.inspection.times import format_span, parse_time
from tenure.kube.objects import owners_of
from tenure.kube.resources import Object

LOCK_KINDS = {"Lease": "leases", "ConfigMap": "configmaps", "Endpoints": "endpoints"}
# What a support bundle has in place of an address or a secret.
HIDDEN = "***HIDDEN***"
SPRING_PREFIX = "leader.id."
# Matches an API server's identity Lease by name, since tables and metrics lack its labels.
API_SERVER = re.compile(r"(?:kube-)?apiserver-[a-z0-9]{26}")
# Managed fields have whole seconds, and a write takes a moment to arrive.
IN_STEP = 2
CONTENT = {"f:data", "f:binaryData", "f:subsets"}
NOT_LEADING = {
    State.RESERVED: "reserved after a deletion, until the last leader must have stopped",
    State.OFFERED: "being handed over",
}


def locks_in(obj: Object, source: Source) -> Iterator[Lock]:
    match obj["kind"]:
        case "Lease" if not _is_heartbeat(obj):
            yield lease_of(obj, source)
        case "ConfigMap" | "Endpoints" if LEADER in annotations_of(obj):
            yield _annotated(obj, source)
        case "ConfigMap" | "Endpoints" if {"ttl", "renewTime"} <= annotations_of(obj).keys():
            # Patroni's sync and failover objects name a leader too, but only its lock has a ttl.
            yield _patroni(obj, source)
        case "ConfigMap":
            yield from _for_life(obj, source)
            yield from _spring(obj, source)
        case "KopfPeering" | "ClusterKopfPeering":
            yield _kopf(obj, source)


def needs_data(configmap: Object) -> bool:
    """Whether a ConfigMap may be a lock of a kind that its metadata alone does not show."""
    metadata = configmap["metadata"]
    labels = metadata.get("labels") or {}
    spring = "leaders" in (metadata["name"], labels.get("kind"))
    return spring or _owning_pod(configmap) is not None


def _new(obj: Object, source: Source, kind: str, holder: str | None) -> Lock:
    metadata = obj["metadata"]
    namespace = metadata.get("namespace")
    lock = Lock(source, namespace and str(namespace), str(metadata["name"]), kind, holder)
    lock.resource_version = str(metadata.get("resourceVersion") or "")
    return lock


def _is_heartbeat(lease: Object) -> bool:
    labels = lease["metadata"].get("labels") or {}
    return (
        lease["metadata"].get("namespace") == "kube-node-lease"
        or "apiserver.kubernetes.io/identity" in labels
        or labels.get("k8s.io/component") == "kube-apiserver"
        or labels.get("k8s-app") == "konnectivity-server"
        # Maintenance and reboot locks belong to their node.
        or any(owner.get("kind") == "Node" for owner in owners_of(lease))
    )


def lease_of(obj: Object, source: Source) -> Lock:
    spec = obj.get("spec") or {}
    lock = _new(obj, source, "leases", str(spec.get("holderIdentity") or ""))
    lock.duration = _number(spec.get("leaseDurationSeconds"))
    lock.acquire_time = parse_time(spec.get("acquireTime"))
    lock.renew_time = parse_time(spec.get("renewTime"))
    lock.transitions = _number(spec.get("leaseTransitions"))
    lock.strategy = str(spec.get("strategy") or "") or None
    lock.preferred_holder = str(spec.get("preferredHolder") or "") or None
    return _qualified(lock, obj, "f:renewTime")


def _annotated(obj: Object, source: Source) -> Lock:
    text = str(annotations_of(obj)[LEADER])
    lock = _new(obj, source, "configmaps" if obj["kind"] == "ConfigMap" else "endpoints", None)
    try:
        record = read_record(text)
    except ValueError as error:
        lock.note = f"its record cannot be read: {error}"
        return lock
    lock.holder, lock.duration = record.holder, record.duration or None
    lock.acquire_time = parse_time(record.acquire_time)
    lock.renew_time = parse_time(record.renew_time)
    fields = msgspec.json.decode(text)
    lock.transitions = record.transitions if "leaderTransitions" in fields else None
    if str(fields.get("holderKey")).startswith("^"):
        lock.note = "its holder runs in another cluster"
    if lock.renew_time is None and parse_time(record.renew_time, assume_utc=True):
        # The old Python client writes its own local time, with no zone.
        lock.renew_time = _written_at(obj, f"f:{LEADER}", lock)
        if lock.renew_time is None:
            lock.note = "its times have no zone; capture it with --show-managed-fields"
    return _qualified(lock, obj, f"f:{LEADER}")


def _qualified(lock: Lock, obj: Object, field: str) -> Lock:
    mark = mark_of(obj)
    if mark and mark.holder == lock.holder and mark.state in NOT_LEADING:
        lock.holder, lock.note = "", NOT_LEADING[State(mark.state)]
    elif mark and mark.holder == lock.holder:
        lock.deputies = tuple(each.holder for each in mark.deputies)
    written_at = _written_at(obj, field, lock)
    if written_at and lock.renew_time:
        lag = written_at - lock.renew_time
        lock.lag = lag if abs(lag) > IN_STEP else 0
        if lock.skewed:
            off = f"{format_span(abs(lag))} {'behind' if lag > 0 else 'ahead of'}"
            lock.note = f"its renewTime was {off} the server's clock when written"
    return lock


def _written_at(obj: Object, field: str, lock: Lock) -> float | None:
    """Return the server's time of the last write of `field`, if the managed fields show it."""
    times = []
    for entry in obj["metadata"].get("managedFields") or []:
        owned, time = entry.get("fieldsV1") or {}, parse_time(entry.get("time"))
        # An entry is dated by a write of any of its fields, so a ConfigMap's data would revive it.
        shared = lock.renew_time and lock.kind in LOCK_KINDS.values() and CONTENT & set(owned)
        # An old API server does not date an apply that only changes values.
        stale = entry.get("operation") == "Apply" and (time or 0) < (lock.renew_time or 0) - IN_STEP
        if time and field in str(owned) and not (shared or stale):
            times.append(time)
    return max(times, default=None)


def _patroni(obj: Object, source: Source) -> Lock:
    notes = annotations_of(obj)
    lock = _new(obj, source, "patroni", str(notes.get("leader") or ""))
    lock.duration, lock.transitions = _number(notes["ttl"]), _number(notes.get("transitions"))
    lock.acquire_time = parse_time(notes.get("acquireTime"))
    lock.renew_time = parse_time(notes["renewTime"])
    return _qualified(lock, obj, "f:renewTime")


def _owning_pod(obj: Object) -> Object | None:
    owners = owners_of(obj)
    return owners[0] if len(owners) == 1 and owners[0].get("kind") == "Pod" else None


def _for_life(obj: Object, source: Source) -> Iterator[Lock]:
    if (owner := _owning_pod(obj)) and not (obj.get("data") or obj.get("binaryData")):
        lock = _new(obj, source, "operator-lib", str(owner["name"]))
        lock.owner_uid = str(owner.get("uid") or "")
        lock.acquire_time = parse_time(obj["metadata"].get("creationTimestamp"))
        yield lock


def _spring(obj: Object, source: Source) -> Iterator[Lock]:
    for key, holder in (obj.get("data") or {}).items():
        if str(key).startswith(SPRING_PREFIX):
            lock = _new(obj, source, "spring", str(holder or ""))
            lock.name += f":{key.removeprefix(SPRING_PREFIX)}"
            yield lock


def _kopf(obj: Object, source: Source) -> Lock:
    """In kopf, the live peer with the highest priority works, and tied peers all pause."""
    peers = []
    for name, peer in (obj.get("status") or {}).items():
        seen = parse_time((peer or {}).get("lastseen"), assume_utc=True)
        if seen:
            lifetime = _number(peer.get("lifetime", 60))
            peers.append((int(peer.get("priority") or 0), seen, lifetime, name))
    now = max([source.time, *(seen for _, seen, _, _ in peers)])
    live = [peer for peer in peers if peer[1] + (peer[2] or 0) >= now]
    lock = _new(obj, source, "kopf", "")
    if peers:
        best = max(live) if live else max(peers, key=lambda peer: peer[1])
        priority, lock.renew_time, lock.duration, lock.holder = best
        if sum(peer[0] == priority for peer in live) > 1:
            lock.holder, lock.note = None, f"several peers have priority {priority}, so all pause"
    return lock


def _number(value: object) -> int | None:
    text = str(value).removesuffix(".0")
    return int(text) if text.isdecimal() and len(text) < 12 else None
