"""The facts that every source produces and every view reads. Times are Unix seconds."""

from dataclasses import dataclass, field
from enum import StrEnum
from math import inf

from tenure.admin.content import Item

# A capture's files are collected one after another, so its time is only roughly theirs.
SLACK_FROM_START = 300
SLACK_FROM_NEWEST = 1800
# Why a term ended, or a request failed.
REFUSED, FORBIDDEN, TIMEOUT, CLEAN_STOP = "connection refused", "forbidden", "timeout", "clean stop"


@dataclass(eq=False)
class Capture:
    """What was collected in one go: a path given to `--from`."""

    # When it says that it began, as must-gather does.
    started_at: float | None = None
    newest: float = -inf
    # Each distinct time in its objects, with what it is the time of.
    dates: set[tuple[object, float]] = field(default_factory=set)
    logged_until: float | None = None


@dataclass(eq=False)
class Source:
    """What was read at one moment: a file, one command's output, or one answer of the API."""

    name: str
    capture: Capture = field(default_factory=Capture)
    # The API server's clock, when there is one.
    read_at: float | None = None
    newest: float = -inf

    def dated(self, time: float | None, subject: object = None) -> None:
        """Note a time that had already passed when this was read. A copy adds nothing."""
        if time is not None:
            self._passed(time)
            self.capture.dates.add((subject, time // 1))

    def logged(self, time: float) -> None:
        """Note where a log ends."""
        self._passed(time)
        self.capture.logged_until = max(time, self.capture.logged_until or time)

    def _passed(self, time: float) -> None:
        self.newest = max(self.newest, time)
        self.capture.newest = max(self.capture.newest, time)

    @property
    def time(self) -> float:
        """The earliest moment at which this can have been read."""
        if self.read_at is not None:
            return self.read_at
        if self.capture.started_at is not None:
            return max(self.newest, self.capture.started_at - SLACK_FROM_START)
        return max(self.newest, self.capture.newest - SLACK_FROM_NEWEST)


@dataclass(slots=True)
class Lock:
    """What one object says of one election."""

    source: Source
    # None for a cluster-scoped lock, or when the source does not say.
    namespace: str | None
    name: str
    # leases, configmaps, endpoints, operator-lib, patroni, spring or kopf.
    kind: str
    # Empty when released, None when it cannot be read.
    holder: str | None
    duration: float | None = None
    acquire_time: float | None = None
    renew_time: float | None = None
    transitions: int | None = None
    # Set on a lock that is held for life: the uid of the pod that owns it.
    owner_uid: str | None = None
    note: str = ""


@dataclass(slots=True)
class Container:
    name: str
    # Its command and its arguments.
    argv: tuple[str, ...]


@dataclass(slots=True)
class Pod:
    source: Source
    namespace: str
    name: str
    uid: str = ""
    node: str | None = None
    ips: tuple[str, ...] = ()
    hostname: str | None = None
    host_network: bool = False
    phase: str = ""
    deleting: bool = False
    # Equal among replicas of one workload, static pods included.
    workload: str = ""
    service_account: str = "default"
    containers: tuple[Container, ...] = ()

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


@dataclass(slots=True)
class Node:
    source: Source
    name: str
    # Its other host names, and its addresses.
    aliases: tuple[str, ...] = ()


class What(StrEnum):
    CAMPAIGNING = "campaigning"
    ACQUIRED = "acquired"
    RENEWED = "renewed"
    # A standby's word that `holder` leads.
    SEEN_LEADING = "seen leading"
    # The term ended, cleanly or not: `cause` says which, where known.
    STOPPED = "stopped"
    # A read or a write of the lock failed.
    ERROR = "error"


@dataclass(slots=True)
class ElectionEvent:
    """An event or a log line. A run of like ones is folded into one, from `time` to `until`."""

    source: Source
    namespace: str | None
    name: str
    what: What
    time: float | None
    holder: str | None = None
    # The pod whose log this is. For SEEN_LEADING and ERROR, that is not the holder's.
    pod: str | None = None
    # leases, configmaps or endpoints, where it names the object.
    kind: str | None = None
    # REFUSED, FORBIDDEN, TIMEOUT or CLEAN_STOP.
    cause: str | None = None
    detail: str = ""
    until: float | None = None
    count: int = 1
    # klog gives no year. If no other evidence does, `time` only orders and spaces the lines.
    year_known: bool = True
    # A time without a zone is read as UTC, and may be hours off.
    zone_known: bool = True
    # The first line of a campaign: whatever term its writer had is over.
    afresh: bool = False

    @property
    def start(self) -> float:
        """For ordering, as is `end`: an undated one is before all others."""
        return self.time or -inf

    @property
    def end(self) -> float:
        return self.until or self.start


@dataclass(slots=True)
class Gauge:
    """One replica's `leader_election_master_status`. Its name need not be the lock's."""

    source: Source
    name: str
    leading: bool
    # Of the replica, from the scrape's labels.
    namespace: str | None = None
    pod: str | None = None
    instance: str | None = None


@dataclass(frozen=True)
class Access:
    """One thing that a user may or may not do to one object."""

    user: str
    verb: str
    # leases, configmaps or endpoints.
    resource: str
    namespace: str
    name: str


@dataclass
class Terminating:
    """A namespace that is being deleted."""

    source: Source
    name: str
    since: float
    # The messages of the conditions that say it is held up.
    complaints: list[str]


@dataclass
class UnavailableApi:
    source: Source
    name: str
    service: str
    why: str


@dataclass
class MixedStorage:
    """A CRD with more than one stored version."""

    source: Source
    name: str
    versions: list[str]


@dataclass
class MasterAddress:
    """A workload, or a pod of one, that names a fixed API address in its environment."""

    source: Source
    kind: str
    namespace: str
    workload: str
    variable: str
    address: str


@dataclass(frozen=True)
class Gap:
    """Something that could not be read, and what to do about it."""

    message: str
    # Whether elections or findings may be missing because of it, and not only details.
    hides_elections: bool = True


# Python 3.11's asyncio.run takes the repr of its result, which can double a command's memory.
@dataclass(repr=False)
class Evidence:
    locks: list[Lock] = field(default_factory=list)
    pods: list[Pod] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    events: list[ElectionEvent] = field(default_factory=list)
    gauges: list[Gauge] = field(default_factory=list)
    # The API server's answers to access reviews.
    allowed: dict[Access, bool] = field(default_factory=dict)
    terminating: list[Terminating] = field(default_factory=list)
    unavailable_apis: list[UnavailableApi] = field(default_factory=list)
    mixed_storage: list[MixedStorage] = field(default_factory=list)
    orphans: list[Item] = field(default_factory=list)
    master_addresses: list[MasterAddress] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    # Namespaces whose pods were all listed, so that a pod missing there is gone. None is all.
    pods_listed: set[str | None] = field(default_factory=set)

    def all_pods_known(self, namespace: str | None) -> bool:
        return bool(self.pods_listed & {None, namespace})
