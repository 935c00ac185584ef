"""Combining the evidence into one summary of each election."""

from math import inf

from tenure.election.core.layout import shards_of
from tenure.inspection.analysis.disputes import doubt_a_stopped_holder, split_by_logs
from tenure.inspection.analysis.from_logs import from_events
from tenure.inspection.analysis.gauges import from_gauges
from tenure.inspection.analysis.places import Places
from tenure.inspection.analysis.shards import link_buckets
from tenure.inspection.analysis.summary import (
    HELD_FOR_LIFE,
    ROUNDING,
    USUAL_LEASE,
    Election,
    State,
    kind_of,
)
from tenure.inspection.evidence import SLACK_FROM_NEWEST, Evidence, Lock, Pod
from tenure.inspection.times import format_span

# A log is collected by a command of its own, so it may end this long after a fresh lease.
NEXT_COMMAND = 60


def elections(evidence: Evidence) -> list[Election]:
    found, places = _group(evidence), Places(evidence)
    for election in found:
        _from_records(election)
        election.shards = shards_of(election.holder or "")
        if election.shards > 1:
            continue
        split_by_logs(election)
        from_events(election)
        from_gauges(election, places)
        _locate(election, places)
        doubt_a_stopped_holder(election)
        _judge_by_pod(election, evidence)
    link_buckets(found, evidence)
    return found


def _group(evidence: Evidence) -> list[Election]:
    by_name: dict[str, dict[str | None, Election]] = {}

    def home(namespace: str | None, name: str, *, loosely: bool) -> Election:
        namesakes = by_name.setdefault(name, {})
        if namespace not in namesakes and loosely and len(namesakes) == 1:
            return next(iter(namesakes.values()))
        return namesakes.setdefault(namespace, Election(namespace, name))

    for lock in sorted(evidence.locks, key=lambda lock: lock.namespace is None):
        loosely = lock.namespace is None and lock.kind == "leases"
        home(lock.namespace, lock.name, loosely=loosely).locks.append(lock)
    for event in sorted(evidence.events, key=lambda event: event.namespace is None):
        home(event.namespace, event.name, loosely=event.namespace is None).events.append(event)
    # A gauge has its pod's namespace, which for the control plane may not be the lock's.
    for gauge in sorted(evidence.gauges, key=lambda gauge: gauge.namespace is None):
        shared = "kube-system" in by_name.get(gauge.name, ())
        loosely = shared or not gauge.namespace
        home(gauge.namespace, gauge.name, loosely=loosely).gauges.append(gauge)
    found = [election for namesakes in by_name.values() for election in namesakes.values()]
    return sorted(found, key=lambda election: (election.namespace or "", election.name))


def _renewed(lock: Lock) -> float:
    return lock.renewed or lock.acquired or -inf


def _expiry(lock: Lock) -> float:
    return _renewed(lock) + (lock.duration or USUAL_LEASE) + ROUNDING


def _state_of(lock: Lock) -> State:
    if lock.holder == "":
        return State.RELEASED
    if lock.holder is None or not lock.duration or not lock.renew_time:
        return State.UNKNOWN
    if lock.source.time > _expiry(lock):
        return State.EXPIRED
    return State.UNKNOWN if _undated(lock) else State.ACTIVE


def _undated(lock: Lock) -> str:
    """Return why the lock's age cannot be told, or nothing if the age is known."""
    capture = lock.source.capture
    if lock.source.read_at or capture.started_at or len(capture.dates) > 1:
        return ""
    # A record that dates only itself would look fresh however old it is.
    if capture.logged_until is None:
        return "nothing dates this capture, so its age is unknown"
    if (late := capture.logged_until - _expiry(lock)) > NEXT_COMMAND:
        return f"a log runs {format_span(late)} past its expiry, so it lapsed or was read earlier"
    return ""


def _in_step(lock: Lock, record: Lock) -> bool:
    """Whether `lock` and `record` are the two objects of one dual lock.

    Objects that were read at different moments differ in renewTime, but not in acquireTime.
    """
    if lock.holder != record.holder:
        return False
    one_term = abs((lock.acquire_time or inf) - (record.acquire_time or 0)) <= ROUNDING
    read_apart = lock.source is not record.source and _state_of(lock) is not State.EXPIRED
    read_apart &= _renewed(record) - _renewed(lock) <= SLACK_FROM_NEWEST
    return _expiry(lock) >= _renewed(record) or (one_term and read_apart)


def _from_records(election: Election) -> None:
    latest = {lock.kind: lock for lock in sorted(election.locks, key=_informativeness)}
    if not latest:
        return
    locks = list(latest.values())
    newest = max(map(_renewed, locks))
    live = [k for k in locks if k.holder and _expiry(k) >= newest and _state_of(k) != State.EXPIRED]
    record = max(live or locks, key=lambda lock: (_renewed(lock), lock.kind == "leases"))
    partners = [k for k in locks if _in_step(k, record)]
    record = next((lock for lock in partners if lock.kind == "leases"), record)
    election.leftovers = [lock for lock in locks if lock not in partners and lock not in live]
    election.kind = kind_of(lock.kind for lock in (*partners, *live))
    election.notes += dict.fromkeys(lock.note for lock in locks if lock.note)
    if len({lock.holder for lock in live}) > 1:
        election.state = State.SPLIT
        election.rivals = [(lock.holder or "", lock.kind) for lock in live]
        election.credit_holder(live)
        return
    election.record, election.state = record, _state_of(record)
    election.holder, election.acquire_time = record.holder or None, record.acquire_time
    election.credit_holder(partners)
    if election.state is State.UNKNOWN and record.holder and record.duration and record.renew_time:
        advice = "collect kubectl get leases -A -o yaml --show-managed-fields"
        election.notes.append(f"{_undated(record)}; {advice}")
    for lock in election.leftovers:
        age = lock.renewed and record.renewed and record.renewed - lock.renewed
        behind = f", {format_span(age)} behind" if age and age > 0 else ""
        election.notes.append(f"its {lock.kind} object is not in use{behind}; do not go by it")


def _informativeness(lock: Lock) -> tuple[bool, float, bool]:
    """A sort key for the readings of one object, which puts the most useful reading last."""
    renewed = _renewed(lock)
    return lock.holder is not None, renewed // 1 if renewed > 0 else 0, lock.duration is not None


def _locate(election: Election, places: Places) -> None:
    """Find the leader's pod and node. The holder's name outranks logs and metrics."""
    for name in filter(None, (election.holder, election.pod_name)):
        place = places.find(name, election.namespace, election.name)
        election.node = election.node or place.node
        if place.pod:
            election.pod, election.pod_name, election.node = place.pod, place.pod.name, place.node
            election.sources["pod"] = place.pod.source.name
            return
        if place.note and not election.pod_name:
            election.notes.append(place.note)


def _judge_by_pod(election: Election, evidence: Evidence) -> None:
    """Set the state of a lock that is held for life, which lasts as long as its pod."""
    record, pod = election.record, election.pod
    if not record or not record.holder or record.kind not in HELD_FOR_LIFE:
        return
    namesake = pod and (pod.namespace != record.namespace or _replaced(record, pod))
    if pod and not namesake:
        election.state = State.EXPIRED if pod.finished else State.ACTIVE
    elif evidence.all_pods_known(record.namespace) or (pod and _replaced(record, pod)):
        election.state, election.pod, election.node = State.EXPIRED, None, None
    election.pod_name = record.holder
    if election.state is State.EXPIRED:
        election.notes.append(f"it is held by the dead pod {record.holder}")


def _replaced(record: Lock, pod: Pod) -> bool:
    same_place = pod.namespace == record.namespace
    return bool(same_place and record.owner_uid and pod.uid and record.owner_uid != pod.uid)
