"""One lock object's traffic: the state machine's requests out, and the answers back in."""

import asyncio
from collections.abc import Callable

from tenure.election.campaign.report import Report, explain
from tenure.election.campaign.shared_client import SharedClient
from tenure.election.campaign.watching import WatchTarget
from tenure.election.core.actions import Accept, Write
from tenure.election.core.machine import Elector
from tenure.election.core.record import Snapshot
from tenure.election.core.rivals import Rivals
from tenure.election.lock.locks import LockObject
from tenure.kube.errors import ApiError, KubeError
from tenure.kube.resources import Object
from tenure.kube.retry import DOUBT_PAUSE, Failures, Retry
from tenure.log import RepeatFilter


class Channel:
    """Sends the elector's requests for one lock object, and reports each outcome to it."""

    def __init__(
        self,
        shared_client: SharedClient,
        part: LockObject,
        index: int,
        elector: Elector,
        report: Report,
        advance: Callable[[], None],
        crash: Callable[[BaseException], None],
    ) -> None:
        self.part = part
        self._shared_client, self._now = shared_client, shared_client.clock.now
        self._index = index
        self._elector = elector
        self._report = report
        self._advance = advance
        self.watch_crashed = crash
        self._scope = WatchTarget(part.resource, part.namespace, part.name)
        self._timeout = elector.timings.request_timeout
        self._read_queued = False
        self._refused_writes = Failures(Retry.STARTING)
        self._watch_refusals = RepeatFilter(report.log.warning)
        self._recalling: Snapshot | None = None

    async def fetch(self, timeout: float) -> None:
        """Read the object, and raise if the read fails."""
        async with self._shared_client.requests:
            self._read_queued, asked_at = False, self._now()
            self._replied(await self.part.read(timeout), asked_at)

    async def read(self) -> None:
        if not self._read_queued:
            self._read_queued = True
            try:
                await self.fetch(self._timeout)
            except KubeError as error:
                self._report.read_failed(self.part, error)
                self._heed(error, write=False)
            self._advance()

    async def recall(self, reservation: Snapshot) -> None:
        if self._recalling is reservation:
            return
        self._recalling = reservation
        try:
            async with self._shared_client.recalls:
                if self._elector.views[self._index].snapshot is reservation:
                    async with asyncio.timeout(self._timeout):
                        changes = await self.part.changes_until(reservation.version, self._timeout)
                    self._elector.recalled(self._now(), self._index, reservation, changes)
        except (KubeError, TimeoutError) as error:
            if self._elector.views[self._index].snapshot is reservation:
                self._report.recall_failed(self.part, error)
        self._recalling = None
        self._advance()

    async def survey(self, rivals: Rivals) -> None:
        asked_at, known = self._now(), rivals.obstacle(self._now())
        try:
            async with self._shared_client.requests:
                found = await self.part.namesakes(self._timeout)
            rivals.surveyed(self._now(), asked_at, found)
        except KubeError as error:
            if isinstance(error, ApiError) and error.status == 403 and error.body:
                # A role that sees only its own lock is enough to lead.
                rivals.surveyed(self._now(), asked_at, {})
            else:
                self._report.read_failed(self.part, error)
        if not known and (rival := rivals.obstacle(self._now())):
            self._report.rival(rival)
        self._advance()

    async def write(self, write: Write | Accept) -> None:
        """Send a write. Raise if it fails, so that the caller can call `failed` or give up."""
        queued_at = self._now()
        async with self._shared_client.requests:
            asked_at = self._now()
            # If the object changed while this write was queued, the write is certain to conflict.
            # Sending it would only add to the load that delayed it.
            overtaken = write.base is not self._elector.views[self._index].snapshot
            if not overtaken and asked_at - queued_at < self._elector.timings.renew:
                self._replied(await self.part.write(write, self._timeout), asked_at)
                self._refused_writes = Failures(Retry.STARTING)

    def doubts(self, write: Write | Accept, error: KubeError) -> bool:
        """Whether this error of the setup may soon pass. If so, the elector tries again shortly."""
        if doubted := self._refused_writes.pause_after(error, self._now()) is not None:
            self._elector.write_failed(write, refused=True)
            self._elector.retry_after(self._now(), self._index, DOUBT_PAUSE, write=True)
        return doubted

    def failed(self, write: Write | Accept, error: KubeError) -> None:
        self._report.write_failed(write, error, conflict=self.part.is_conflict(error))
        refused = isinstance(error, ApiError) and error.status < 500 and bool(error.body)
        self._elector.write_failed(write, refused=refused)
        self._heed(error, write=True)

    def _heed(self, error: KubeError, *, write: bool) -> None:
        if isinstance(error, ApiError) and error.retry_after:
            self._elector.retry_after(self._now(), self._index, error.retry_after, write=write)

    async def check_rights(self) -> None:
        """Tell a standby now, and not on the day it is needed, that it could not take over."""
        try:
            await Retry.STARTING.run(self._rehearse)
        except KubeError as error:
            if isinstance(error, ApiError) and error.status == 403:
                cause = explain(error, self.part)
                self._report.log.warning("this replica could not take over: %s", cause)

    async def _rehearse(self) -> None:
        async with self._shared_client.events:
            await self.part.rehearse(self._elector.views[self._index].snapshot, self._timeout)

    def _replied(self, snapshot: Snapshot, asked_at: float) -> None:
        self._elector.replied(self._now(), self._index, snapshot, asked_at)
        self._report.seen(self._elector.snapshots)

    def watch(self) -> None:
        self._shared_client.watches.join(self, self._scope, self._elector.timings)

    def rewatch(self) -> None:
        self._shared_client.watches.restart(self)

    def close(self) -> None:
        self._shared_client.watches.leave(self, self._scope)

    def watch_changed(self, *, watching: bool, late: bool = False) -> None:
        if watching:
            self._watch_refusals.recovered()
        self._elector.watch_changed(self._index, watching=watching, late=late)
        self._advance()

    def watch_event(self, kind: str, body: Object) -> None:
        snapshot = self.part.decode(body)
        if kind == "DELETED":
            self._elector.watched_deletion(self._now(), self._index, snapshot.uid)
        else:
            self._elector.watched(self._now(), self._index, snapshot)
            self._report.seen(self._elector.snapshots)
        self._advance()

    def watch_forbidden(self, error: KubeError) -> None:
        self._watch_refusals.warn(f"polling, which is slower: {explain(error, self.part)}")
