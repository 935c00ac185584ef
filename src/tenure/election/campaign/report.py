"""Log lines, events and metrics, worded as client-go words them so that existing tools match."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from enum import Enum, auto
from math import inf

from prometheus_client import Counter, Gauge

from tenure.election.core.actions import Accept, Write
from tenure.election.core.layout import BUCKET, OTHER_LAYOUT, REMINDER, describe_shards, shards_of
from tenure.election.core.record import Snapshot, State
from tenure.election.core.rivals import Rival
from tenure.election.lock.locks import LockObject
from tenure.election.settings import Settings
from tenure.kube.errors import ApiError, KubeError
from tenure.kube.events import post_event
from tenure.kube.resources import EVENTS, LEASES
from tenure.kube.rights import explain_denial
from tenure.log import RepeatFilter, log

STATUS = Gauge("leader_election_master_status", "1 on the leader, 0 on a standby.", ["name"])
SLOW_PATH = Counter("leader_election_slowpath", "Renewals that needed a fresh read.", ["name"])
RESTORES = Counter(
    "tenure_election_restores", "Times that a lock object showed etcd to be restored.", ["name"]
)
DEPUTIES = Gauge("tenure_election_deputies", "The deputies that the lock names.", ["name"])
WAITING = Gauge("tenure_layout_waiting", "1 while a replica with other shards leads.", ["name"])

# An event waits this long, so as not to compete with the takeover that it reports.
EVENT_DELAY = 0.05
EVENT_FLUSH = 1.0

LOG_PAUSE = 10


def explain(error: KubeError, part: LockObject) -> str:
    # RBAC cannot limit a POST by name, and only a Lease can be created without one.
    name = part.name if part.resource == LEASES else None
    verbs = ("get", "watch", "create", "update")
    return explain_denial(error, part.resource, part.namespace, verbs, name)


class Subject(Enum):
    """What an election is for, which decides how much is said of it."""

    LOCK = auto()
    # A sharded manager's gate has members and no leader, so no events or gauge of leadership.
    GATE = auto()
    # The gate speaks for all of its buckets, so a bucket reports only its own terms and failures.
    BUCKET = auto()


class Report:
    """What one election tells people: its log lines, events and metrics."""

    def __init__(
        self,
        settings: Settings,
        parts: Sequence[LockObject],
        slots: asyncio.Semaphore,
        subject: Subject,
    ) -> None:
        self.log = logging.LoggerAdapter(log, {"lock": settings.lock, "identity": settings.holder})
        self._settings = settings
        self._parts = parts
        self._slots = slots
        self._subject = subject
        # Each event that is being sent, with its message.
        self._events: dict[asyncio.Task[None], str] = {}
        self._blocked = RepeatFilter(self.log.warning)
        self._unrecalled = RepeatFilter(self.log.warning)
        # The objects of the running term. They outlive a deletion, so its end can be reported.
        self._held: Sequence[Snapshot] = ()
        self._last_error = ""
        self._reminder: asyncio.TimerHandle | None = None
        # When each kind of failed request was last logged.
        self._logged_at: dict[tuple[str, int | None], float] = {}

    def settings(self) -> None:
        if self._subject is Subject.BUCKET:
            return
        settings, timings = self._settings, self._settings.timings
        self.log.info(
            f"campaigning as {settings.holder} on {settings.kind} {settings.lock}: "
            f"lease duration {timings.lease:g}s, renew deadline {timings.renew:g}s, "
            f"retry period {timings.retry:g}s; a leader survives an API outage of "
            f"{max(timings.outage_survived, 0):.1f}s"
        )
        if not timings.counts_whole_seconds:
            self.log.warning("these timings are too short to share a lock with client-go safely")

    def campaigning(self) -> None:
        if self._subject is Subject.BUCKET:
            return
        for metric in (STATUS, SLOW_PATH, RESTORES, WAITING):
            metric.labels(self._settings.name)
        self.log.info("attempting to acquire leader lease %s...", self._settings.lock)

    def began(self, snapshots: Sequence[Snapshot]) -> None:
        if self._subject is Subject.GATE:
            self.renewed()
            settings = self._settings
            self.log.info("sharing %s among replicas in %d buckets", settings.lock, settings.shards)
            return
        self._held, self._last_error = snapshots, ""
        self._logged_at.clear()
        self._count_term(1)
        self.log.info("successfully acquired lease %s", self._settings.lock)
        self._record_term("became leader")

    def renewed(self) -> None:
        self._last_error = ""

    def lost(self, reason: str) -> None:
        cause = f" (last error: {self._last_error})" if self._last_error else ""
        self.log.error("failed to renew lease %s: %s%s", self._settings.lock, reason, cause)
        self.ended()

    def ended(self) -> None:
        if self._held:
            self._count_term(-1)
            self.log.info("%s stopped leading %s", self._settings.holder, self._settings.lock)
            self._record_term("stopped leading")
            self._held = ()

    def leader(self, holder: str | None) -> None:
        another = holder and holder != self._settings.holder and shards_of(holder) == 1
        if another and self._subject is not Subject.BUCKET:
            self.log.info("%s is led by %s", self._settings.lock, holder)

    def layout(self, leader: str | None, snapshots: Callable[[], Sequence[Snapshot]]) -> None:
        """Say so for as long as `leader` has other shards than this replica."""
        if self._subject is Subject.BUCKET:
            return
        settings, theirs = self._settings, shards_of(leader or "")
        waiting = bool(leader) and theirs != settings.shards
        WAITING.labels(settings.name).set(waiting)
        if self._reminder:
            self._reminder.cancel()
        if waiting:
            message = (
                f"{settings.holder} has {describe_shards(settings.shards)}, and stands by until "
                f"the replicas with {describe_shards(theirs)} have stopped"
            )
            self.log.warning("%s", message)
            self.record(snapshots(), "Warning", OTHER_LAYOUT, message)
            loop = asyncio.get_running_loop()
            self._reminder = loop.call_later(REMINDER, self.layout, leader, snapshots)

    def _count_term(self, change: int) -> None:
        if self._subject is Subject.LOCK:
            STATUS.labels(self._settings.name).inc(change)
        # Whoever holds bucket 0 counts as the leader of a sharded manager.
        elif (bucket := BUCKET.fullmatch(self._settings.name)) and bucket[2] == "0":
            STATUS.labels(bucket[1]).inc(change)

    def seen(self, snapshots: Sequence[Snapshot]) -> None:
        """Count the deputies, and explain a lock that nobody leads and nobody may take."""
        if self._settings.peer_listen and self._subject is not Subject.GATE:
            DEPUTIES.labels(self._settings.name).set(len(snapshots[-1].deputies))
        if obstacle := next(filter(None, map(self._obstacle, snapshots)), None):
            self._blocked.warn(obstacle)
        else:
            self._blocked.recovered()

    def _obstacle(self, snapshot: Snapshot) -> str:
        lock, term = self._settings.lock, snapshot.holder_mark
        if snapshot.problem:
            return f"treating {lock} as held: {snapshot.problem}"
        if term and term.state == State.RESERVED and not term.first:
            return (
                f"{lock} was missing, wiped or set back at {snapshot.record.acquire_time[:19]}Z, "
                f"and a leader may still be at work; nobody leads for {term.duration_seconds:g}s"
            )
        return ""

    def copied(self, part: int, snapshot: Snapshot, manager: str) -> None:
        message = (
            f"{manager or 'another writer'} put back an older copy of {self._settings.lock}. "
            "A later leader may still be at work, so the lease is waited out. "
            "Leave the lock out of GitOps and of restored backups"
        )
        self.log.warning("%s", message)
        self._send(self._parts[part], snapshot, "Warning", "LockSetBack", message)

    def restored(self, part: int, snapshot: Snapshot, token: int) -> None:
        RESTORES.labels(self._settings.name).inc()
        message = (
            f"{self._settings.lock} has gone back in time, as after a restore of etcd. Waiting out "
            f"the lease, and listing everything again. This replica's tokens stay above {token}, "
            "but a replica that never saw that token may hand out a lower one: if a fence refuses "
            "the leader, reset the fence. To keep versions rising, restore with "
            "etcdutl snapshot restore --bump-revision 1000000000 --mark-compacted"
        )
        self.log.error("%s", message)
        self._send(self._parts[part], snapshot, "Warning", "EtcdRestored", message)

    def moved(self, part: int, snapshot: Snapshot, token: int) -> None:
        message = (
            f"{self._settings.lock} was restored from a backup, perhaps of another cluster. "
            f"Waiting out the lease. Tokens leap to above {token}, to pass those of the terms "
            "that came after the backup"
        )
        self.log.warning("%s", message)
        self._send(self._parts[part], snapshot, "Warning", "LockRestored", message)

    def recall_failed(self, part: LockObject, error: KubeError | TimeoutError) -> None:
        cause = explain(error, part) if isinstance(error, KubeError) else "the watch timed out"
        self._unrecalled.warn(
            f"cannot tell whether {self._settings.lock} is new or was deleted under a leader, so "
            f"the lease is waited out unless its past changes can be read: {cause}"
        )

    def rival(self, rival: Rival) -> None:
        self.log.warning(
            "%s/%s is held by %s; waiting to see whether that replica is alive",
            rival.namespace,
            self._settings.name,
            rival.snapshot.record.holder,
        )

    def read_failed(self, part: LockObject, error: KubeError) -> None:
        cause = explain(error, part)
        self._failure(f"error retrieving resource lock {self._settings.lock}", cause, error)

    def write_failed(self, write: Write | Accept, error: KubeError, *, conflict: bool) -> None:
        if self._held:
            SLOW_PATH.labels(self._settings.name).inc()
        if conflict:
            return
        self._last_error = explain(error, self._parts[write.part])
        if isinstance(write, Write) and write.term.state == State.RELEASED:
            self._failure("Failed to release lock", self._last_error, error)
        elif write.base.uid:
            self._failure("Failed to update lock", self._last_error, error)
        else:
            what = "error initially creating leader election record"
            self._failure(what, self._last_error, error)

    def _failure(self, what: str, cause: str, error: KubeError) -> None:
        """Log a new kind of failure at once, and a lasting one every few seconds."""
        kind, now = (what, error.status if isinstance(error, ApiError) else None), time.monotonic()
        if now - self._logged_at.get(kind, -inf) >= LOG_PAUSE:
            self._logged_at[kind] = now
            self.log.error("%s: %s", what, cause)

    def _record_term(self, what: str) -> None:
        self.record(self._held, "Normal", "LeaderElection", f"{self._settings.holder} {what}")

    def record(self, snapshots: Sequence[Snapshot], kind: str, reason: str, message: str) -> None:
        for part, snapshot in zip(self._parts, snapshots, strict=True):
            self._send(part, snapshot, kind, reason, message)

    def _send(
        self, part: LockObject, snapshot: Snapshot, kind: str, reason: str, message: str
    ) -> None:
        if snapshot.uid:
            task = asyncio.create_task(self._post(part, snapshot, kind, reason, message))
            self._events[task] = message
            task.add_done_callback(self._events.pop)
        else:
            self.log.warning("no event says %r, since %s is missing", message, self._settings.lock)

    async def _post(
        self, part: LockObject, snapshot: Snapshot, kind: str, reason: str, message: str
    ) -> None:
        about = {"apiVersion": part.resource.api_version, "kind": part.resource.kind}
        holder = self._settings.holder
        await asyncio.sleep(EVENT_DELAY)
        try:
            async with self._slots:
                await post_event(part.client, snapshot.body | about, holder, kind, reason, message)
        except KubeError as error:
            cause = explain_denial(error, EVENTS, part.namespace, ["create"])
            self.log.warning(
                "could not record an event on %s (%s): %s", self._settings.lock, message, cause
            )

    async def flush(self) -> None:
        """Give the last events a moment, once the lock has been released."""
        if self._reminder:
            self._reminder.cancel()
        if self._events:
            _, late = await asyncio.wait(self._events, timeout=EVENT_FLUSH)
            for task in late & self._events.keys():
                self.log.warning("gave up waiting to record the event %r", self._events[task])
                task.cancel()
