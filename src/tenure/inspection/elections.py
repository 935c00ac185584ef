"""Combining the evidence into one picture of each election."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from math import inf

from tenure.inspection.evidence import Evidence, Gauge, Happening, Lock, Pod, What
from tenure.inspection.places import Places
from tenure.inspection.times import format_span

CLIENT_GO = ("configmaps", "endpoints", "leases")
USUAL_LEASE = 15
# Annotations and the server's Date header have whole seconds.
ROUNDING = 1


class State(StrEnum):
    ACTIVE = "active"
    EXPIRED = "expired"
    RELEASED = "released"
    SPLIT = "split"
    UNKNOWN = "unknown"


@dataclass
class Election:
    namespace: str | None
    name: str
    # All that the evidence has on it.
    locks: list[Lock] = field(default_factory=list)
    happenings: list[Happening] = field(default_factory=list)
    gauges: list[Gauge] = field(default_factory=list)

    state: State = State.UNKNOWN
    kind: str | None = None
    holder: str | None = None
    # The record in force, and objects of the same name that the election has moved away from.
    record: Lock | None = None
    leftovers: list[Lock] = field(default_factory=list)
    # When split: each claimant, and where it claims to lead.
    rivals: list[tuple[str, str]] = field(default_factory=list)
    acquire_time: float | None = None
    pod_name: str | None = None
    pod: Pod | None = None
    node: str | None = None
    notes: list[str] = field(default_factory=list)
    # For `holder`, `pod` and `node`, the source that gave it.
    sources: dict[str, str] = field(default_factory=dict)

    @property
    def lock(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


def elections(evidence: Evidence) -> list[Election]:
    found, places = _group(evidence), Places(evidence)
    for election in found:
        _from_records(election)
        _from_happenings(election)
        _from_gauges(election)
        _locate(election, places)
        _judge_by_pod(election, evidence)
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
    for event in sorted(evidence.happenings, key=lambda event: event.namespace is None):
        home(event.namespace, event.name, loosely=event.namespace is None).happenings.append(event)
    # A gauge has its pod's namespace. That may not be the lock's, as with the control plane.
    for gauge in sorted(evidence.gauges, key=lambda gauge: gauge.namespace is None):
        shared = "kube-system" in by_name.get(gauge.name, ())
        home(gauge.namespace, gauge.name, loosely=shared or not gauge.namespace).gauges.append(
            gauge
        )
    found = [election for namesakes in by_name.values() for election in namesakes.values()]
    return sorted(found, key=lambda election: (election.namespace or "", election.name))


def _renewed(lock: Lock) -> float:
    return lock.renew_time or lock.acquire_time or -inf


def _expiry(lock: Lock) -> float:
    return _renewed(lock) + (lock.duration or USUAL_LEASE) + ROUNDING


def state_of(lock: Lock) -> State:
    if lock.holder == "":
        return State.RELEASED
    if lock.holder is None or not lock.duration or not lock.renew_time:
        return State.UNKNOWN
    if lock.source.time > _expiry(lock):
        return State.EXPIRED
    capture = lock.source.capture
    # A record that dates only itself would look fresh however old it is.
    dated = lock.source.read_at or capture.started_at or capture.dates > 1
    return State.ACTIVE if dated else State.UNKNOWN


def _from_records(election: Election) -> None:
    latest = {lock.kind: lock for lock in sorted(election.locks, key=_informativeness)}
    if not latest:
        return
    locks = list(latest.values())
    newest = max(map(_renewed, locks))
    live = [k for k in locks if k.holder and _expiry(k) >= newest and state_of(k) != State.EXPIRED]
    record = max(live or locks, key=lambda lock: (_renewed(lock), lock.kind == "leases"))
    partners = [k for k in locks if k.holder == record.holder and _expiry(k) >= _renewed(record)]
    record = next((lock for lock in partners if lock.kind == "leases"), record)
    election.leftovers = [lock for lock in locks if lock not in partners and lock not in live]
    election.kind = _kind_of(lock.kind for lock in (*partners, *live))
    election.notes += dict.fromkeys(lock.note for lock in locks if lock.note)
    if len({lock.holder for lock in live}) > 1:
        election.state = State.SPLIT
        election.rivals = [(lock.holder or "", lock.kind) for lock in live]
        election.sources["holder"] = ", ".join(dict.fromkeys(lock.source.name for lock in live))
        return
    election.record, election.state = record, state_of(record)
    election.holder, election.acquire_time = record.holder or None, record.acquire_time
    election.sources["holder"] = ", ".join(dict.fromkeys(lock.source.name for lock in partners))
    if election.state is State.UNKNOWN and record.holder and record.duration and record.renew_time:
        election.notes.append(
            "nothing dates this capture, so its age is unknown; "
            "collect kubectl get leases -A -o yaml"
        )
    for lock in election.leftovers:
        age = lock.renew_time and record.renew_time and record.renew_time - lock.renew_time
        behind = f", {format_span(age)} behind" if age and age > 0 else ""
        election.notes.append(f"its {lock.kind} object is not in use{behind}; do not go by it")


def _informativeness(lock: Lock) -> tuple[bool, float, bool]:
    """Orders the readings of one object: the last one counts."""
    renewed = _renewed(lock)
    return lock.holder is not None, renewed // 1 if renewed > 0 else 0, lock.duration is not None


def _kind_of(kinds: Iterable[str]) -> str:
    present = set(kinds)
    legacy = min(present - {"leases"}, default="")
    return legacy + "leases" if "leases" in present and legacy in ("", *CLIENT_GO) else legacy


def _from_happenings(election: Election) -> None:
    """Logs and events name the leader where there is no record, or where they are later."""
    leading = (What.ACQUIRED, What.RENEWED, What.SEEN_LEADING)
    events = sorted(election.happenings, key=lambda event: event.until or event.time or -inf)
    signs = [event for event in events if event.what in leading]
    if not election.kind and (kinds := {e.kind for e in signs or events if e.kind}):
        election.kind = _kind_of(kinds)
    if not signs or election.state is State.SPLIT:
        if not election.locks and not election.gauges:
            election.notes.append(
                "no leader is named; collect the other replicas' logs or the lock"
            )
        return
    last, record = signs[-1], election.record
    # One acquisition is told by several lines: one has the holder, and another the pod.
    begun = max((e.time or -inf for e in signs if e.what is What.ACQUIRED), default=-inf)
    term = [e for e in signs if (e.until or e.time or -inf) >= begun - 2 * ROUNDING]
    holder = next((e.holder for e in reversed(term) if e.holder), None)
    term = [e for e in term if e.holder in (None, holder)]
    own = next((e for e in reversed(term) if e.pod and e.what is not What.SEEN_LEADING), None)
    if record and record.holder is not None:
        if record.source.read_at or not last.year_known or begun <= _renewed(record) + ROUNDING:
            same = holder == record.holder or abs(begun - (record.acquire_time or 0)) <= 5
            if own and record.holder and same:
                election.pod_name, election.sources["pod"] = own.pod, own.source.name
            return
        election.notes.append(f"{record.source.name} is older than the last change of leader")
    election.record, election.state, election.holder = None, State.UNKNOWN, holder
    election.acquire_time = begun if begun > 0 and last.year_known else None
    election.sources["holder"] = next((e for e in term if e.holder), last).source.name
    if own:
        election.pod_name, election.sources["pod"] = own.pod, own.source.name
    sources = {event.source for event in term if event.what is not What.SEEN_LEADING}
    for event in events[events.index(last) + 1 :]:
        ours = event.holder == holder if event.holder and holder else event.source in sources
        if event.what is What.STOPPED and ours:
            who = holder or election.pod_name or last.source.name
            election.notes.append(f"its last known leader, {who}, has stopped")
            election.holder = election.pod_name = election.acquire_time = None
            break


def leading_gauges(election: Election) -> dict[str, Gauge]:
    """By replica, since one that is scraped twice is still one."""
    return {g.pod or g.instance or g.source.name: g for g in election.gauges if g.leading}


def _from_gauges(election: Election) -> None:
    leaders = leading_gauges(election)
    if len(leaders) > 1:
        election.state, election.holder, election.pod_name = State.SPLIT, None, None
        election.rivals += [(replica, "metrics") for replica in leaders]
        names = dict.fromkeys(gauge.source.name for gauge in leaders.values())
        election.sources["holder"] = ", ".join(names)
    elif leaders and election.state in (State.UNKNOWN, State.ACTIVE):
        ((replica, gauge),) = leaders.items()
        election.state = State.ACTIVE
        if gauge.pod:
            election.pod_name, election.sources["pod"] = gauge.pod, gauge.source.name
        elif not election.holder:
            election.notes.append(f"its leader is the replica behind {replica}")
        election.sources.setdefault("holder", gauge.source.name)
    elif election.gauges and not election.locks and not election.holder and not leaders:
        election.notes.append("none of the replicas in the metrics leads")


def _locate(election: Election, places: Places) -> None:
    """The holder's own name outranks what logs and metrics suggest."""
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
    """A lock without times lasts as long as its pod."""
    record, pod = election.record, election.pod
    if not record or not record.holder or record.kind not in ("operator-lib", "spring"):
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
