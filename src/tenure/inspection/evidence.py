"""The facts that every source produces and every view reads. Times are Unix seconds."""

from dataclasses import dataclass, field
from enum import StrEnum
from math import inf

from tenure.admin.content import Item

# A capture's files are collected in turn, so each may be this much older than the capture.
SLACK_FROM_START = 300
SLACK_FROM_NEWEST = 1800
# Why a term ended, or a request failed.
REFUSED, FORBIDDEN, TIMEOUT, CLEAN_STOP = "connection refused", "forbidden", "timeout", "clean stop"


@dataclass(eq=False)
class Capture:
    """Evidence that was collected in one go, such as one path given to `--from`."""

    # When the collection began, if the capture records that, as must-gather does.
    started_at: float | None = None
    newest: float = -inf
    # Each distinct time in the capture's objects, paired with the lock that the time belongs to.
    dates: set[tuple[object, float]] = field(default_factory=set)
    logged_until: float | None = None


@dataclass(eq=False)
class Source:
    """What was read at one moment: a file, one command's output, or one answer of the API."""

    name: str
    capture: Capture = field(default_factory=Capture)
    # The API server's clock at the read, for a live cluster only.
    read_at: float | None = None
    newest: float = -inf

    def dated(self, time: float | None, subject: object = None) -> None:
        """Note a time that had passed when this source was read. A repeat adds nothing."""
        if time is not None:
            self._passed(time)
            self.capture.dates.add((subject, time // 1))

    def logged(self, time: float) -> None:
        """Note the time of a log's last line."""
        self._passed(time)
        self.capture.logged_until = max(time, self.capture.logged_until or time)

    def _passed(self, time: float) -> None:
        self.newest = max(self.newest, time)
        self.capture.newest = max(self.capture.newest, time)

    @property
    def time(self) -> float:
        """The earliest moment at which this source can have been read."""
        if self.read_at is not None:
            return self.read_at
        if self.capture.started_at is not None:
            return max(self.newest, self.capture.started_at - SLACK_FROM_START)
        return max(self.newest, self.capture.newest - SLACK_FROM_NEWEST)


@dataclass(slots=True)
class Lock:
    """One reading of a lock object: the leader record that a source found there."""

    source: Source
    # None for a cluster-scoped lock, or when the source does not say.
    namespace: str | None
    name: str
    # leases, configmaps, endpoints, operator-lib, patroni, spring or kopf.
    kind: str
    # Empty when the lock is released, and None when the record cannot be read.
    holder: str | None
    duration: float | None = None
    acquire_time: float | None = None
    renew_time: float | None = None
    transitions: int | None = None
    # Set on a lock that is held for life: the uid of the pod that owns the lock.
    owner_uid: str | None = None
    note: str = ""


@dataclass(slots=True)
class Container:
    """One container of a pod. `argv` is its command, followed by its arguments."""

    name: str
    argv: tuple[str, ...]


@dataclass(slots=True)
class Pod:
    """The parts of a pod that tie it to a lock's holder, and to its fellow replicas."""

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
    """A node. `aliases` holds its other host names and its addresses."""

    source: Source
    name: str
    aliases: tuple[str, ...] = ()


class What(StrEnum):
    """The kinds of thing that an event or a log line can report about an election."""

    CAMPAIGNING = "campaigning"
    ACQUIRED = "acquired"
    RENEWED = "renewed"
    # A standby reported that `holder` leads.
    SEEN_LEADING = "seen leading"
    # The term ended. `cause` tells a clean stop from a loss, where that is known.
    STOPPED = "stopped"
    # A read or a write of the lock failed.
    ERROR = "error"


@dataclass(slots=True)
class ElectionEvent:
    """A Kubernetes event or a log line about an election.

    A run of like lines is folded into one event, which counts them and lasts from `time` to
    `until`.
    """

    source: Source
    namespace: str | None
    name: str
    what: What
    time: float | None
    holder: str | None = None
    # The pod that logged the line. For SEEN_LEADING and ERROR, that pod need not be the leader.
    pod: str | None = None
    # leases, configmaps or endpoints, if the line names the lock's kind.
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
    # True for the first line of a campaign, which shows that its writer's last term is over.
    afresh: bool = False

    @property
    def start(self) -> float:
        """The time to sort by, as is `end`. An undated event sorts before all others."""
        return self.time or -inf

    @property
    def end(self) -> float:
        return self.until or self.start


@dataclass(slots=True)
class Gauge:
    """One replica's `leader_election_master_status`. `name` need not be the lock's name."""

    source: Source
    name: str
    leading: bool
    # These three identify the replica, and come from the scrape's labels.
    namespace: str | None = None
    pod: str | None = None
    instance: str | None = None


@dataclass(frozen=True)
class Access:
    """The question of an access review: may `user` apply `verb` to this lock object?"""

    user: str
    verb: str
    # leases, configmaps or endpoints.
    resource: str
    namespace: str
    name: str


@dataclass
class Terminating:
    """A namespace that has been Terminating from the time `since`."""

    source: Source
    name: str
    since: float
    # The messages of the conditions that report a failure or remaining finalizers.
    complaints: list[str]


@dataclass
class UnavailableApi:
    """An unavailable APIService, with its Service and its Available condition's message."""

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
    """Something that could not be read, with advice on how to collect it."""

    message: str
    # True if whole elections or findings may be missing, and False if only details are.
    hides_elections: bool = True


# Python 3.11's asyncio.run takes the repr of its result, which can double a command's memory.
@dataclass(repr=False)
class Evidence:
    """All the facts that one command has gathered, from every source."""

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
    # Namespaces whose pods were all listed, so a missing pod is gone. None stands for all.
    pods_listed: set[str | None] = field(default_factory=set)

    def gap(self, message: str, *, hides_elections: bool = True) -> None:
        self.gaps.append(Gap(message, hides_elections))

    def all_pods_known(self, namespace: str | None) -> bool:
        return bool(self.pods_listed & {None, namespace})
