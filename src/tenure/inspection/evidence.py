"""The facts that every source produces and every view reads. Times are Unix seconds."""

from dataclasses import dataclass, field
from enum import StrEnum
from math import inf

from tenure.admin.content import Item
from tenure.inspection.clues import Symptom
from tenure.kube.resources import Object

# A capture's files are collected in turn, so each may be this much older than the capture.
SLACK_FROM_START = 300
SLACK_FROM_NEWEST = 1800
# No time zone is further from UTC.
WIDEST_ZONE = 14 * 3600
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
    # True for a pod's log that was collected along with the rest of its capture.
    bundled: bool = False
    # For a termination message, when its container ended.
    ended_at: float | None = None
    # The last time in a log that has a year but no zone. It only gives klog's times their year.
    local_time: float | None = None
    # By pod, how many seconds its times without a zone are ahead of UTC, where that is known.
    zones: dict[str | None, float] = field(default_factory=dict)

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
    # How far the holder's clock is behind the API server's, if the managed fields show that.
    lag: float | None = None
    resource_version: str = ""
    # The standbys that may take it early. None unless its holder is Tenure.
    deputies: tuple[str, ...] | None = None
    # In a coordinated election: how the API server chooses, and whom it wants next.
    strategy: str | None = None
    preferred_holder: str | None = None

    @property
    def renewed(self) -> float | None:
        """`renew_time` by the API server's clock, as far as that is known."""
        return self.renew_time and self.renew_time + (self.lag or 0)

    @property
    def skewed(self) -> bool:
        """Whether the holder's clock is off by more than the lease, and a write's usual delay."""
        return bool(self.holder) and abs(self.lag or 0) > (self.duration or 0) + 2

    @property
    def acquired(self) -> float | None:
        return self.acquire_time and self.acquire_time + (self.lag or 0)


@dataclass(slots=True)
class Container:
    """One container of a pod. `argv` is its command, followed by its arguments."""

    name: str
    argv: tuple[str, ...]


@dataclass(slots=True)
class Exit:
    """How often one container of a pod has restarted, and how it last ended, if it has."""

    container: str
    restarts: int
    finished: float | None = None
    reason: str = ""
    message: str = ""


@dataclass(slots=True)
class Taint:
    """A node's taint, or a pod's toleration. In the latter, a `value` of None matches any."""

    key: str
    value: str | None
    effect: str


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
    # One for each container that has a status.
    exits: tuple[Exit, ...] = ()
    tolerations: tuple[Taint, ...] = ()

    def tolerates(self, taint: Taint) -> bool:
        return any(
            each.key in ("", taint.key)
            and each.value in (None, taint.value)
            and each.effect in ("", taint.effect)
            for each in self.tolerations
        )

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


@dataclass(slots=True)
class Node:
    """A node. `aliases` holds its other host names and its addresses."""

    source: Source
    name: str
    aliases: tuple[str, ...] = ()
    kubelet_version: str = ""
    # Those that keep a new pod away.
    taints: tuple[Taint, ...] = ()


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


class _Run:
    """A line, or a run of like lines that lasts from `time` to `until`."""

    __slots__ = ()
    time: float | None
    until: float | None

    @property
    def start(self) -> float:
        """The time to sort by, as is `end`. An undated line sorts before all others."""
        return self.time or -inf

    @property
    def end(self) -> float:
        return self.until or self.start


@dataclass(slots=True, eq=False)
class Clue(_Run):
    """A line or a status that is not about a lock, but may show why one was lost."""

    source: Source
    symptom: Symptom
    time: float | None
    quote: str = ""
    # The pod that logged the line, and the node that the line or the status is from.
    pod: str | None = None
    host: str | None = None
    until: float | None = None
    count: int = 1
    # The delay, or the step of the clock, that the line reports.
    seconds: float = 0
    # The server that a failed request was for, and whether a slow request was for a Lease.
    server: str = ""
    about_a_lock: bool = False
    # The program that logged the line, in a node's journal.
    unit: str | None = None
    year_known: bool = True
    zone_known: bool = True


@dataclass(slots=True)
class ElectionEvent(_Run):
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
    # The node and the unit that wrote a journal's line.
    host: str | None = None
    unit: str | None = None
    # The line's own words, and what its error says of the cause.
    quote: str = ""
    symptom: Symptom | None = None
    # True for a stop whose wording says that the lease was lost, and not given up.
    lost: bool = False
    # The age that kubectl printed in place of a time, and how far off `time` may therefore be.
    age: float | None = None
    slack: float = 0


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


@dataclass(slots=True)
class Waiting:
    """A replica's report that it stands by because the lock's holders have other shards."""

    source: Source
    namespace: str | None
    name: str
    time: float
    holder: str
    # As the replica words it, such as `12 shards`.
    shards: str


@dataclass(slots=True)
class Trouble:
    """A Tenure controller's event on how it fares with one object. `event` is the event's name."""

    source: Source
    time: float
    event: str
    controller: str
    reason: str
    message: str
    api_version: str
    kind: str
    namespace: str | None
    name: str
    uid: str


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
    """A namespace that has been Terminating from the time `since`, if that is known."""

    source: Source
    name: str
    since: float | None
    # The messages of the conditions that report a failure or remaining finalizers.
    complaints: list[str]


@dataclass
class Change:
    """Planned work on the control plane. `what` completes "during"."""

    what: str
    start: float
    end: float
    # The causes that it can lead to. Empty for any outage.
    causes: tuple[Symptom, ...] = ()


@dataclass
class Refusal:
    """An object that a pasted command names as the one that it could not get past."""

    source: Source
    namespace: str | None
    name: str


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


@dataclass
class OldApi:
    """A sign that something uses an API version which the minor release `removed_in` removes."""

    source: Source
    # As `group/version`, and a plural.
    api: str
    resource: str
    removed_in: int
    user: str


@dataclass(frozen=True)
class Gap:
    """Something that could not be read, with advice on how to collect it."""

    message: str
    # True if whole elections or findings may be missing, and False if only details are.
    hides_elections: bool = True


@dataclass(frozen=True)
class Scope:
    """What a command needs beyond the elections themselves. The rest of a bundle is not parsed."""

    clues: bool = False
    # Whatever the doctor's upgrade rules look at, without and with a target version.
    obstacles: bool = False
    upgrade: bool = False
    # The namespace to explain.
    namespace: str | None = None


# Python 3.11's asyncio.run takes the repr of its result, which can double a command's memory.
@dataclass(repr=False)
class Evidence:
    """All the facts that one command has gathered, from every source."""

    scope: Scope = Scope(clues=True)
    locks: list[Lock] = field(default_factory=list)
    pods: list[Pod] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    events: list[ElectionEvent] = field(default_factory=list)
    # Stops and errors in logs that never name their lock.
    unplaced: list[ElectionEvent] = field(default_factory=list)
    clues: list[Clue] = field(default_factory=list)
    gauges: list[Gauge] = field(default_factory=list)
    waiting: list[Waiting] = field(default_factory=list)
    troubles: list[Trouble] = field(default_factory=list)
    # The whole objects that `scope` asks for, and the kinds that were listed, each with the
    # namespace of its list. None stands for all.
    objects: list[tuple[Source, Object]] = field(default_factory=list)
    listed: set[tuple[str, str | None]] = field(default_factory=set)
    old_apis: list[OldApi] = field(default_factory=list)
    # The API server's answers to access reviews.
    allowed: dict[Access, bool] = field(default_factory=dict)
    terminating: list[Terminating] = field(default_factory=list)
    unavailable_apis: list[UnavailableApi] = field(default_factory=list)
    mixed_storage: list[MixedStorage] = field(default_factory=list)
    orphans: list[Item] = field(default_factory=list)
    master_addresses: list[MasterAddress] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    # By name, the pods that a drain could not evict and the objects that a migration left.
    unevicted: dict[str, Refusal] = field(default_factory=dict)
    unmigrated: dict[str, Refusal] = field(default_factory=dict)
    spent_budgets: list[Refusal] = field(default_factory=list)
    # The cluster's name, and the minor release of its control plane with the source of that.
    cluster: str = ""
    release: tuple[int, str] | None = None
    gaps: list[Gap] = field(default_factory=list)
    # Namespaces whose pods were all listed, so a missing pod is gone. None stands for all.
    pods_listed: set[str | None] = field(default_factory=set)

    @property
    def lines(self) -> list[ElectionEvent | Clue]:
        return [*self.events, *self.unplaced, *self.clues]

    def gap(self, message: str, *, hides_elections: bool = True) -> None:
        self.gaps.append(Gap(message, hides_elections))

    def all_pods_known(self, namespace: str | None) -> bool:
        return bool(self.pods_listed & {None, namespace})
