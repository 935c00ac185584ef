"""Terms for code in this process, which is called the body.

Two threads share a `TermGuard`, so that a busy body cannot delay a renewal:

- The caller's thread runs the body. It calls `attach` and `start`, waits for `won`, and calls
  `enter`. Once the body has stopped, it calls `rejoin` or `finish`. It reaches the candidate only
  by queueing calls on the election's event loop.
- The election's thread (see `background`) runs the candidate, which calls `begin`, `extend`,
  `drain` and `end`. These update `term_state`, which any thread may read, and queue an interrupt
  on the body's event loop.

A body that outlasts its term could overlap the next leader. A timer on the election's thread then
ends the process, and a kernel timer (`Backstop`) does so if no Python code can run.
"""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from contextvars import Context
from typing import NoReturn

from tenure.election.backstop import LAST_WORDS, Backstop
from tenure.election.campaign.driver import Campaign
from tenure.election.campaign.peer_link import PeerLink
from tenure.election.campaign.solo import Solo
from tenure.election.campaign.state_directory import StateDirectory
from tenure.election.clock import SYSTEM, Clock
from tenure.election.core.notes import Notes
from tenure.election.roles import Candidate, ReplicaStatus
from tenure.election.settings import Settings
from tenure.inprocess.background import background
from tenure.inprocess.term import EXPIRED, TermState
from tenure.inprocess.threads import Threads
from tenure.kube.config import Config
from tenure.log import flush_briefly, log

OVERRUN_ADVICE = (
    "Call term.check() more often, in threads too, or fence with term.token and set "
    "exit_on_overrun=False"
)


def exit_now(message: str) -> NoReturn:
    """End the process, because work that has to stop has not. No failure to log prevents that."""
    try:
        log.critical("%s", message)
        flush_briefly()
    finally:
        os._exit(1)


class TermGuard:
    """Runs an election on the background thread for code in this process.

    It can end the process if that code outlasts its term. With no `config`, leader election is off
    and one term lasts for ever.
    """

    def __init__(
        self,
        config: Config | None,
        settings: Settings,
        *,
        exit_on_overrun: bool,
        advice: str = OVERRUN_ADVICE,
        clock: Clock = SYSTEM,
    ) -> None:
        self.settings, self._clock, self._advice = settings, clock, advice
        self._await_a_term()
        self._candidate: Candidate | None = None
        self._failure: Exception | None = None
        self._link: PeerLink | None = None
        self._pulse: asyncio.Task[None] | None = None
        self._drains = False
        self._eligible = True
        self._config = config
        self._state_directory = StateDirectory.of(settings)
        self._exit_on_overrun = exit_on_overrun
        self._loop = background().loop
        self._finished = asyncio.Event()
        self._overrun: asyncio.TimerHandle | None = None
        self._backstop: Backstop | None = None
        # `enter` and `extend` set the kernel's timer from different threads.
        self._arming = threading.Lock()
        self._body_loop: asyncio.AbstractEventLoop | None = None
        self._interrupt: Callable[[], None] = lambda: None
        self._hang_limit = 0.0

    def _await_a_term(self) -> None:
        # `won` gives the next term's token. A running future cannot be cancelled, so a caller who
        # stops waiting does not spoil it for the election's thread.
        self.won: Future[int] = Future()
        self.won.set_running_or_notify_cancel()
        self.term_state = TermState(self.settings.lock, self._expired, self._clock)
        # The lock is not released until the threads that the term started have ended.
        self.threads = Threads()
        # `draining` says that a handover was accepted, and `lost` that the term has been ended.
        self.draining = self.lost = False

    def attach(
        self,
        loop: asyncio.AbstractEventLoop,
        interrupt: Callable[[], None],
        hang_limit: float,
        *,
        drains: bool = False,
    ) -> None:
        """Call `interrupt` on `loop` when the term ends, and end the term if `loop` hangs.

        For work that `drains`, a handover sets `draining` and interrupts, and the term holds.
        """
        self._drains = drains
        self._body_loop, self._interrupt, self._hang_limit = loop, interrupt, hang_limit

    def start(self) -> None:
        # In a context of its own, the election is no part of any work that the caller is in.
        self._running = Context().run(asyncio.run_coroutine_threadsafe, self._run(), self._loop)

    def enter(self) -> None:
        """Say that the body is about to run. From here on, overrunning ends the process."""
        with self._arming:
            if not self.term_state.remaining():
                raise self.term_state.loss()
            if self._exit_on_overrun:
                self._backstop = Backstop(self.settings.lock)
                self._backstop.set(self.term_state.deadline + self.settings.timings.stop_allowance)

    @property
    def notes(self) -> Notes:
        """The body may use these from when it has won until it says that it has stopped."""
        assert self._candidate
        return self._candidate.notes

    def replica_status(self) -> ReplicaStatus:
        if self._candidate:
            return self._candidate.replica_status()
        return ReplicaStatus(None, None, 0, ready=False)

    def set_eligible(self, eligible: bool) -> None:
        """An ineligible replica follows the lock, and does not campaign."""
        self._eligible = eligible
        self._tell(lambda candidate: candidate.set_eligible(eligible))

    def decline(self) -> None:
        """Refuse the handover that `draining` reports. The term goes on."""
        self.draining = False
        self._tell(lambda candidate: candidate.decline())

    def warn(self, reason: str, message: str) -> None:
        """Post a Warning event on the lock."""
        self._tell(lambda candidate: candidate.warn(reason, message))

    def _expired(self, term_state: TermState) -> None:
        def abandon(candidate: Candidate) -> None:
            if term_state is self.term_state:
                candidate.abandon(EXPIRED)

        self._tell(abandon)

    def _tell(self, news: Callable[[Candidate], None]) -> None:
        """Call the candidate on the election's thread, if the election has started."""

        def deliver() -> None:
            try:
                if self._candidate:
                    news(self._candidate)
            except Exception:
                log.exception("the election for %s failed", self.settings.lock)

        self._loop.call_soon_threadsafe(deliver)

    def rejoin(self) -> Future[None]:
        """Say that the body has stopped. Once the result is ready, `won` is for the next term."""
        self.term_state.end("its work has stopped")
        return asyncio.run_coroutine_threadsafe(self._rejoin(), self._loop)

    def finish(self) -> Future[None]:
        """Say that the body has stopped. The result is ready once the lock is released."""
        self.term_state.end("the with block has ended")
        self._loop.call_soon_threadsafe(self._finished.set)
        return self._running

    async def _run(self) -> None:
        release = asyncio.create_task(self._release_when_finished())
        # Closing the liaison or the state directory tells successors that this replica's work is
        # dead. So wait for the body to stop, even if the campaign failed.
        async with AsyncExitStack() as stack:
            if self._state_directory:
                stack.callback(self._state_directory.close)
            try:
                await self._campaign(await self._new_candidate(stack))
            except Exception as error:
                self._failure = error
                if self.won.done():
                    log.exception("the election for %s failed", self.settings.lock)
                else:
                    self.won.set_exception(error)
            await release

    async def _campaign(self, candidate: Candidate) -> None:
        self._candidate = candidate
        candidate.set_eligible(self._eligible)
        if self._finished.is_set():
            # The caller gave up while the candidate was being made.
            candidate.work_stopped(stop=True)
        await candidate.run()
        if isinstance(candidate, Campaign) and candidate.unreleased:
            log.warning(
                "%s was not released, so it passes on only when its lease runs out",
                self.settings.lock,
            )

    async def _new_candidate(self, stack: AsyncExitStack) -> Candidate:
        if not self._config:
            return Solo(self.settings, self)
        shared_client = await stack.enter_async_context(background().shared_client(self._config))
        link = await self._new_link(stack, self.settings)
        return Campaign(shared_client, self.settings, self, self._state_directory, link=link)

    async def _new_link(self, stack: AsyncExitStack, settings: Settings) -> PeerLink | None:
        if self._config and settings.peer_listen:
            from tenure.election.peers.launch import peer_link

            opening = peer_link(settings, self._config.server, lethal=self._exit_on_overrun)
            self._link = await stack.enter_async_context(opening)
        return self._link

    async def _release_when_finished(self) -> None:
        await self._finished.wait()
        await self._threads_ended()
        self._work_stopped(stop=True)

    async def _threads_ended(self) -> None:
        if self.threads:
            ended = asyncio.wrap_future(self.threads.ended())
            if not (await asyncio.wait([ended], timeout=self.settings.timings.retry))[0]:
                log.warning(
                    "%s is not released until the threads that its term started have ended; "
                    "%d still run. Call term.check() in them",
                    self.settings.lock,
                    len(self.threads),
                )
            await ended

    async def _rejoin(self) -> None:
        await self._threads_ended()
        self._await_a_term()
        if self._failure:
            self.won.set_exception(self._failure)
        self._work_stopped(stop=False)

    def _work_stopped(self, *, stop: bool) -> None:
        for pending in (self._pulse, self._overrun):
            if pending:
                pending.cancel()
        if self._backstop:
            self._backstop.close()
            self._backstop = None
        if self._candidate:
            self._candidate.work_stopped(stop=stop)

    async def _take_pulse(self) -> None:
        """Renew only while the body could be cancelled, or a hung leader would lead for ever."""
        while self._body_loop and self._candidate:
            answered = asyncio.Event()
            self._on_body_loop(self._loop.call_soon_threadsafe, answered.set)
            try:
                async with asyncio.timeout(self._hang_limit):
                    await answered.wait()
            except TimeoutError:
                self._candidate.abandon(f"the event loop has hung for {self._hang_limit:g}s")
                return
            await asyncio.sleep(min(self.settings.timings.retry, self._hang_limit / 4))

    def _on_body_loop(self, callback: Callable[..., object], *args: object) -> None:
        if self._body_loop:
            # A closed loop never answers `_take_pulse`, which then rightly abandons the term.
            with suppress(RuntimeError):
                self._body_loop.call_soon_threadsafe(callback, *args)

    def begin(self, token: int, deadline: float) -> None:
        self.term_state.limit = self._link.peering.deadline if self._link else None
        self.extend(deadline)
        self._pulse = asyncio.create_task(self._take_pulse())
        self.won.set_result(token)

    def extend(self, deadline: float) -> None:
        allowance = self.settings.timings.stop_allowance
        with self._arming:
            if self._backstop:
                self._backstop.set(deadline + allowance)
            self.term_state.deadline = deadline
        if self._overrun:
            self._overrun.cancel()
        # This timer fires a little before the kernel's, because the kernel's cannot log a reason.
        delay = deadline + 0.9 * allowance - self._clock.now()
        self._overrun = self._loop.call_later(delay, self._exit)

    def drain(self, successor: str) -> None:
        self.draining = True
        if not self._drains:
            self.term_state.end(f"it is being handed over to {successor}")
        self._on_body_loop(self._interrupt)

    def end(self, reason: str) -> None:
        self.term_state.end(reason)
        self.lost = True
        self._on_body_loop(self._interrupt)

    def _exit(self) -> None:
        if not self._backstop:
            return
        # After a pause both timers are overdue, and either may come first. The work is blameless.
        if self._clock.now() >= self.term_state.deadline + self.settings.timings.stop_allowance:
            exit_now(LAST_WORDS.format(self.settings.lock))
        else:
            exit_now(
                f"leader election lost: the work under {self.settings.lock} did not stop, so the "
                f"process exits. {self._advice}"
            )
