"""Carries out the state machine's actions against Kubernetes, and feeds it the results."""

import asyncio
import random
import time
from collections.abc import Callable, Coroutine
from math import inf
from typing import Any, Protocol

from tenure.election import clock
from tenure.election.actions import Announce, Begin, Done, End, Extend, Read, Rewatch, Write
from tenure.election.formats import KINDS
from tenure.election.locks import LockObject, is_conflict
from tenure.election.machine import Elector, Phase
from tenure.election.record import Snapshot
from tenure.election.report import Report, explain
from tenure.election.settings import Settings
from tenure.errors import TenureError
from tenure.kube.client import Client
from tenure.kube.errors import ApiError, KubeError

# A cold credential plugin can take far longer than any later request may.
FIRST_CONTACT_TIMEOUT = 15.0


class Work(Protocol):
    """What a term runs. Each method returns at once, and none calls back into the campaign."""

    def begin(self, token: int, deadline: float) -> None: ...

    def extend(self, deadline: float) -> None: ...

    def end(self, reason: str) -> None: ...


class Campaign:
    """One replica's part in one election. Without `work`, it only follows who leads."""

    def __init__(
        self,
        client: Client,
        settings: Settings,
        work: Work | None,
        on_leader: Callable[[str | None], None] = lambda holder: None,
    ) -> None:
        self.settings = settings
        forms = KINDS[settings.kind]
        self.elector = Elector(
            settings.holder,
            settings.timings,
            len(forms),
            candidate=work is not None,
            wait_after_create=settings.wait_after_create,
        )
        self.token: int | None = None
        self._client = client
        self._work = work
        self._on_leader = on_leader
        self._parts = [LockObject(client, f, settings.namespace, settings.name) for f in forms]
        self._report = Report(settings, self._parts)
        self._loop = asyncio.get_running_loop()
        self._done: asyncio.Future[None] = self._loop.create_future()
        self._tasks: set[asyncio.Task[None]] = set()
        self._watches: dict[int, asyncio.Task[None]] = {}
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
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await self._report.flush()

    def stop(self) -> None:
        self.elector.stop()
        if not self._started and not self._done.done():
            self._done.set_result(None)
        self._advance()

    def work_stopped(self, *, stop: bool = False) -> None:
        self.elector.work_stopped()
        if stop:
            # The release goes out ahead of the event.
            self.stop()
            self._report.ended()
        else:
            self._report.ended()
            self._report.campaigning()
            self._advance()

    def abandon(self, reason: str) -> None:
        self.elector.abandon(reason)
        self._advance()

    async def _start(self) -> None:
        for index, part in enumerate(self._parts):
            asked_at = clock.now()
            try:
                self._replied(index, await part.read(FIRST_CONTACT_TIMEOUT), asked_at)
            except KubeError as error:
                # A pod has a cluster for certain, so it waits for the API to come back.
                if not self._client.config.in_cluster or is_setup_error(error):
                    raise self._unusable(part, error) from None
        if self._work:
            self._report.campaigning()
        self._started = True
        self._advance()
        for index in range(len(self._parts)):
            self._watches[index] = self._spawn(self._watch(index))

    def _unusable(self, part: LockObject, error: KubeError) -> TenureError:
        cause = explain(error, part)
        if isinstance(error, ApiError) and error.details.get("kind") == "namespaces":
            cause += f"; run: kubectl create namespace {part.namespace}"
        return TenureError(f"cannot use the lock {self.settings.lock}: {cause}")

    def _advance(self) -> None:
        if not self._started or self._done.done():
            return
        for action in self.elector.advance(clock.now(), time.time()):
            match action:
                case Read(part):
                    self._spawn(self._read(part))
                case Write():
                    self._spawn(self._write(action))
                case Rewatch(part):
                    self._watches[part].cancel()
                    self._watches[part] = self._spawn(self._watch(part))
                case Begin(token, deadline) if self._work:
                    self.token = token
                    self._work.begin(token, deadline)
                    self._report.began([seat.snapshot for seat in self.elector.seats])
                case Extend(deadline) if self._work:
                    self._work.extend(deadline)
                    self._report.renewed()
                case End(reason) if self._work:
                    self._work.end(reason)
                    self._report.lost(reason)
                case Announce(leader):
                    self._announce(leader)
                case Done():
                    self._done.set_result(None)
        if self._timer:
            self._timer.cancel()
        if self.elector.wake_at < inf:
            self._timer = self._loop.call_later(self.elector.wake_at - clock.now(), self._advance)

    def _announce(self, leader: str | None) -> None:
        if leader and not self._established:
            self._established = True
            if self._work and leader != self.settings.holder:
                self._spawn(self._check_rights())
        self._report.leader(leader)
        self._on_leader(leader)

    async def _check_rights(self) -> None:
        """Tell a standby now, and not on the day it is needed, that it could not take over."""
        for part, seat in zip(self._parts, self.elector.seats, strict=True):
            try:
                await part.rehearse(seat.snapshot, self.settings.timings.request_timeout)
            except KubeError as error:
                if isinstance(error, ApiError) and error.status == 403:
                    self._report.once(f"this replica could not take over: {explain(error, part)}")

    def _replied(self, index: int, snapshot: Snapshot, asked_at: float) -> None:
        self._report.seen(snapshot)
        self.elector.replied(clock.now(), index, snapshot, asked_at)

    async def _read(self, index: int) -> None:
        part, asked_at = self._parts[index], clock.now()
        try:
            self._replied(index, await part.read(self.settings.timings.request_timeout), asked_at)
        except KubeError as error:
            self._report.read_failed(part, error)
        self._advance()

    async def _write(self, write: Write) -> None:
        part, asked_at = self._parts[write.part], clock.now()
        try:
            snapshot = await part.write(write, self.settings.timings.request_timeout)
            self._replied(write.part, snapshot, asked_at)
        except KubeError as error:
            if not self._established and is_setup_error(error):
                raise self._unusable(part, error) from None
            refused = isinstance(error, ApiError) and error.status < 500 and bool(error.body)
            conflict = isinstance(error, ApiError) and is_conflict(error)
            self._report.write_failed(write, error, conflict=conflict)
            self.elector.write_failed(write, refused=refused)
        self._advance()

    async def _watch(self, index: int) -> None:
        part, timings = self._parts[index], self.settings.timings
        while True:
            opened_at, pause = clock.now(), min(timings.retry, 5) * random.uniform(0.5, 1)
            try:
                await self._follow(index)
            except KubeError as error:
                if isinstance(error, ApiError) and error.status == 403:
                    pause = 4 * timings.lease
                    self._report.once(f"polling, which is slower: {explain(error, part)}")
                elif isinstance(error, ApiError) and error.retry_after:
                    pause = max(pause, min(error.retry_after, timings.lease))
            self.elector.watch_changed(index, watching=False)
            self._advance()
            await asyncio.sleep(opened_at + pause - clock.now())

    async def _follow(self, index: int) -> None:
        part = self._parts[index]
        async with part.watch() as events:
            self.elector.watch_changed(index, watching=True)
            async for kind, body in events:
                if kind == "DELETED":
                    self.elector.watched_deletion(clock.now(), index, part.decode(body).uid)
                elif kind != "BOOKMARK":
                    self._report.seen(snapshot := part.decode(body))
                    self.elector.watched(clock.now(), index, snapshot)
                self._advance()

    def _spawn(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self._done.done():
            self._done.set_exception(error)


def is_setup_error(error: KubeError) -> bool:
    """Whether the API server itself refused in a way that waiting will not cure."""
    if not isinstance(error, ApiError) or not error.body:
        return False
    return error.status in (401, 403) or error.details.get("kind") == "namespaces"
