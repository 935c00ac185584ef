"""The summary of one election."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from tenure.inspection.evidence import ElectionEvent, Gauge, Lock, Pod
from tenure.kube.objects import join_key

CLIENT_GO = ("configmaps", "endpoints", "leases")
HELD_FOR_LIFE = ("operator-lib", "spring")
USUAL_LEASE = 15
# Annotations and the server's Date header have whole seconds.
ROUNDING = 1


class State(StrEnum):
    """Whether an election has a leader. docs/leaders.md defines each state."""

    ACTIVE = "active"
    EXPIRED = "expired"
    RELEASED = "released"
    SPLIT = "split"
    UNKNOWN = "unknown"


@dataclass
class Election:
    """All the evidence on one lock name, and what `elections()` concludes from that evidence."""

    namespace: str | None
    name: str
    # The facts, from every source. The fields after these three are conclusions.
    locks: list[Lock] = field(default_factory=list)
    events: list[ElectionEvent] = field(default_factory=list)
    gauges: list[Gauge] = field(default_factory=list)

    state: State = State.UNKNOWN
    kind: str | None = None
    holder: str | None = None
    # The record in force, and objects of the same name that the election has moved away from.
    record: Lock | None = None
    leftovers: list[Lock] = field(default_factory=list)
    # In a split, each claimant and the place of its claim: a lock kind, logs or metrics.
    rivals: list[tuple[str, str]] = field(default_factory=list)
    # In a split that logs show, each claimant's last run of renewals.
    renewing: list[ElectionEvent] = field(default_factory=list)
    # The gauge of a replica that reports leading, but is not the holder.
    wrong_leader: Gauge | None = None
    acquire_time: float | None = None
    pod_name: str | None = None
    pod: Pod | None = None
    node: str | None = None
    notes: list[str] = field(default_factory=list)
    # The sources that gave the holder and the pod, under the keys `holder` and `pod`.
    sources: dict[str, str] = field(default_factory=dict)
    # For a sharded manager: the elections of its buckets, and who has which of them.
    shards: int = 1
    buckets: dict[int, "Election"] = field(default_factory=dict, repr=False, compare=False)
    shares: dict[str, list[int]] = field(default_factory=dict)
    unowned: list[int] = field(default_factory=list)
    # For a bucket: the election that it is part of.
    whole: "Election | None" = field(default=None, repr=False, compare=False)

    @property
    def lock(self) -> str:
        return join_key(self.namespace, self.name)

    @property
    def is_listed(self) -> bool:
        """Whether it is one of its own, and more than what a live cluster recalls of a lock."""
        saved = any(each.source.read_at is None for each in self.events)
        return not self.whole and bool(self.locks or self.gauges or saved)

    @property
    def deputies(self) -> list[str]:
        """For a sharded manager, those of all its buckets."""
        records = [each.record for each in (self, *self.buckets.values()) if each.record]
        return list(dict.fromkeys(name for record in records for name in record.deputies or ()))

    def credit_holder(self, facts: Iterable[Lock | ElectionEvent | Gauge]) -> None:
        """Record which sources named the holder."""
        self.sources["holder"] = ", ".join(dict.fromkeys(fact.source.name for fact in facts))


def kind_of(kinds: Iterable[str]) -> str:
    present = set(kinds)
    legacy = min(present - {"leases"}, default="")
    return legacy + "leases" if "leases" in present and legacy in ("", *CLIENT_GO) else legacy
