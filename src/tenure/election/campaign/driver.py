"""Carries out the state machine's actions against Kubernetes, and feeds it the results."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from math import inf
from typing import Any

from tenure.election.campaign.channel import Channel
from tenure.election.campaign.peer_link import PeerLink
from tenure.election.campaign.pod_label import Labeller
from tenure.election.campaign.report import Report, Subject, explain
from tenure.election.campaign.shared_client import SharedClient
from tenure.election.campaign.state_directory import StateDirectory
from tenure.election.core import actions
from tenure.election.core.layout import bucket_name
from tenure.election.core.liaison import CERTAIN
from tenure.election.core.machine import Elector, Phase
from tenure.election.core.peering import Seat
from tenure.election.core.record import identity_of
from tenure.election.core.rivals import Rivals
from tenure.election.lock.formats import KINDS
from tenure.election.lock.locks import LockObject
from tenure.election.roles import ReplicaStatus, Work
from tenure.election.settings import Settings
from tenure.errors import TenureError
from tenure.kube.errors import ApiError, KubeError
from tenure.kube.retry import Retry
from tenure.text import printable

# A cold credential plugin can take far longer than any later request may.
FIRST_CONTACT_TIMEOUT = 15.0


class Campaign:
    """One replica's part in one election. Without `work`, it only follows who leads.

    A given `elector` decides that for itself: a gate campaigns, and has no work of its own.
    """

    def __init__(
        self,
        shared_client: SharedClient,
        settings: Settings,
        work: Work | None,
        state_directory: StateDirectory | None = None,
        on_leader: Callable[[str | None], None] = lambda holder: None,
        elector: Elector | None = None,
        subject: Subject = Subject.LOCK,
        link: PeerLink | None = None,
    ) -> None:
        self.settings, client = settings, shared_client.client
        forms = KINDS[settings.kind]
        self.elector = elector or Elector(
            settings.holder,
            settings.timings,
            len(forms),
            candidate=work is not None,
            wait_after_create=settings.wait_after_create,
        )
        self.elector.scope = settings.scope
        if settings.bare and self.elector.candidate:
            # Pods may lack the right to see their rivals, so a replica outside must give way.
            outside = not client.config.in_cluster
            self.elector.rivals = Rivals(
                settings.namespace, settings.scope, settings.timings, vigilant=outside
            )
        self._link = link
        if link:
            self.elector.seat = Seat(link.peering, self.elector.views)
            link.campaigns.append(self)
        self.notes, self._token = self.elector.notes, 0
        self._state_directory = state_directory
        label = settings.pod_label
        # A manager's replicas stay the same application when it is sharded.
        lock = settings.lock.removesuffix(bucket_name("", 0))
        self._labeller = label and Labeller(client, label, lock, min(settings.timings.retry, 2))
        self._client, self._clock = client, shared_client.clock
        self._work = work
        self._on_leader = on_leader
        self.on_advance: Callable[[], None] = lambda: None
        where = settings.namespace, settings.name
        parts = [shared_client.lock_object(client, form, *where) for form in forms]
        self._report = Report(settings, parts, shared_client.events, subject)
        self._channels = [
            Channel(
                shared_client, part, index, self.elector, self._report, self.advance, self.crash
            )
            for index, part in enumerate(parts)
        ]
        self._loop = asyncio.get_running_loop()
        self._done: asyncio.Future[None] = self._loop.create_future()
        self._tasks: set[asyncio.Task[None]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._started = False
        # Once somebody has led, the setup is known to be sound, and no error is fatal.
        self._established = False

    async def run(self) -> None:
        """Campaign until stopped. Raises `TenureError` only for a setup that cannot work."""
        try:
            self._spawn(self._start())
            await self._done
        finally:
            self._started = False
            if self._timer:
                self._timer.cancel()
            if self._work and self.elector.phase is Phase.LEADING:
                self._work.end("the campaign was interrupted")
                self._report.ended()
            for channel in self._channels:
                channel.close()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            if self._state_directory:
                self._state_directory.needed = self.unreleased
            if self._labeller:
                await self._labeller.close()
            await self._report.flush()

    @property
    def unreleased(self) -> bool:
        """Whether some object of the lock still names this replica."""
        return any(view.names_us for view in self.elector.views)

    def stop(self) -> None:
        self.elector.stop()
        if not self._started and not self._done.done():
            self._done.set_result(None)
        self.advance()

    def work_stopped(self, *, stop: bool = False) -> None:
        # After a pause, the work's end can arrive before the timer of the term that it outlasted.
        if self.elector.phase is Phase.LEADING and (loss := self.elector.loss(self._clock.now())):
            self._report.lost(loss)
        self.elector.work_stopped()
        if stop:
            # Send the release before the event, because a standby is waiting for the release.
            self.stop()
            self._report.ended()
        else:
            self._report.ended()
            self._report.campaigning()
            self.advance()
        self._label()

    def abandon(self, reason: str) -> None:
        self.elector.abandon(reason)
        self.advance()

    def decline(self) -> None:
        self.elector.decline()
        self.advance()

    def set_eligible(self, eligible: bool) -> None:
        self.elector.set_eligible(eligible)
        self.advance()

    def warn(self, reason: str, message: str) -> None:
        self._report.record(self.elector.snapshots, "Warning", reason, message)

    def replica_status(self) -> ReplicaStatus:
        elector, timings = self.elector, self.settings.timings
        remaining = elector.deadline - self._clock.now()
        healthy = elector.phase is not Phase.LOST or remaining > timings.renew - timings.lease
        if self._link:
            remaining = min(remaining, self._link.peering.deadline() - self._clock.now(), CERTAIN)
        leading = elector.phase is Phase.LEADING and remaining > 0
        deputies = elector.views[-1].snapshot.deputies if elector.leader else ()
        return ReplicaStatus(
            leader=elector.leader if leading or elector.leader != elector.holder else None,
            token=self._token if leading else None,
            remaining=remaining if leading else 0,
            # An API outage leaves a replica ready: all would fail together, and empty the Service.
            ready=all(view.seen for view in elector.views),
            healthy=healthy,
            deputies=tuple(each.holder for each in deputies),
        )

    async def _start(self) -> None:
        for channel in self._channels:
            try:
                await Retry.STARTING.run(partial(channel.fetch, FIRST_CONTACT_TIMEOUT))
            except KubeError as error:
                # A pod has a cluster for certain, so it waits for the API to come back.
                if not self._client.config.in_cluster or is_setup_error(error):
                    raise self._unusable(channel.part, error) from None
        if self._labeller:
            await self._labeller.check()
        if self.elector.candidate:
            self._report.settings()
            self._report.campaigning()
        self._started = True
        # A restarted container may find its own pod still labelled.
        self._label()
        self.advance()
        for channel in self._channels:
            channel.watch()

    def _label(self) -> None:
        if self._labeller and self._started:
            self._labeller.set_leading(self.elector.phase is Phase.LEADING)

    def _unusable(self, part: LockObject, error: KubeError) -> TenureError:
        cause = explain(error, part)
        if isinstance(error, ApiError) and error.details.get("kind") == "namespaces":
            cause += f"; run: kubectl create namespace {part.namespace}"
        return TenureError(f"cannot use the lock {self.settings.lock}: {cause}")

    def advance(self) -> None:
        if not self._started or self._done.done():
            return
        try:
            for action in self.elector.advance(self._clock.now(), self._clock.wall()):
                self._carry_out(action)
        except Exception as error:
            # Timers and signal handlers call this method. The event loop would only log their
            # exception, and the campaign would stay alive with no timer to wake it.
            self.crash(error)
        if self._timer:
            self._timer.cancel()
        if (delay := self.elector.wake_at - self._clock.now()) < inf:
            self._timer = self._loop.call_later(delay, self.advance)
        if self._link:
            self._link.advanced()
        self.on_advance()

    def _carry_out(self, action: actions.Action) -> None:
        match action:
            case actions.Read(part):
                self._spawn(self._channels[part].read())
            case actions.Write() | actions.Accept():
                self._spawn(self._write(action))
            case actions.Rewatch(part):
                self._channels[part].rewatch()
            case actions.Recall(part, reservation):
                self._spawn(self._channels[part].recall(reservation))
            case actions.Survey() if self.elector.rivals:
                self._spawn(self._channels[-1].survey(self.elector.rivals))
            case actions.Refuse(namespace, holder):
                mine, theirs = self.settings.lock, f"{namespace}/{self.settings.name}"
                raise TenureError(
                    f"{printable(holder)} already leads {theirs}, and this replica would lead "
                    f"{mine} beside it. To join it, name the lock {theirs}. If the two do "
                    f"different work, name it {mine}"
                )
            case actions.Begin(token, deadline):
                self._token = token
                if self._work:
                    self._work.begin(token, deadline)
                self._began()
            case actions.Extend(deadline):
                if self._work:
                    self._work.extend(deadline)
                self._report.renewed()
            case actions.Drain(successor):
                if self._work:
                    self._work.drain(successor)
                self._report.log.info("handing %s over to %s", self.settings.lock, successor)
            case actions.End(reason):
                if self._work:
                    self._work.end(reason)
                self._report.lost(reason)
                self._label()
            case actions.Announce(leader):
                self._announce(leader)
            case actions.Silent():
                self._client.servers.reopen_watches()
            case actions.Copied(part, manager):
                self._report.copied(part, self.elector.views[part].snapshot, manager)
            case actions.Restored(part, token):
                self._report.restored(part, self.elector.views[part].snapshot, token)
                self._client.servers.went_back()
            case actions.Moved(part, token):
                self._report.moved(part, self.elector.views[part].snapshot, token)
            case actions.Done():
                self._done.set_result(None)

    def _began(self) -> None:
        self._report.began(self.elector.snapshots)
        self._label()
        if self._state_directory:
            self._state_directory.forget_the_dead()

    def _announce(self, leader: str | None) -> None:
        if leader and not self._established:
            self._established = True
            if self.elector.candidate and leader != self.settings.holder:
                for channel in self._channels:
                    self._spawn(channel.check_rights())
        self._report.leader(leader)
        if self.elector.candidate:
            self._report.layout(leader, lambda: self.elector.snapshots)
        self._on_leader(leader)
        if self._labeller and leader and leader != self.settings.holder:
            self._labeller.note_leader(identity_of(leader))
        if self._state_directory and leader and leader != self.settings.holder:
            self._spawn(self._await_death(self._state_directory, leader))

    async def _await_death(self, state_directory: StateDirectory, holder: str) -> None:
        while self.elector.leader == holder and state_directory.knows(holder):
            if state_directory.proves_dead(holder):
                self._report.log.info("the state directory proves that %s is dead", holder)
                self.elector.proved_dead(holder)
                self.advance()
                return
            await asyncio.sleep(state_directory.poll_interval)

    async def _write(self, write: actions.Write | actions.Accept) -> None:
        channel = self._channels[write.part]
        try:
            await channel.write(write)
        except KubeError as error:
            if self._established or not is_setup_error(error):
                channel.failed(write, error)
            elif not channel.doubts(write, error):
                raise self._unusable(channel.part, error) from None
        self.advance()

    def _spawn(self, job: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._reap)

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.crash(error)

    def crash(self, error: BaseException) -> None:
        if not self._done.done():
            self._done.set_exception(error)


def is_setup_error(error: KubeError) -> bool:
    """Whether the API server itself refused in a way that waiting will not cure."""
    if not isinstance(error, ApiError) or not error.body:
        return False
    return error.status in (401, 403) or error.details.get("kind") == "namespaces"
