"""One term on behalf of library code: won, guarded and released on the background thread."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from tenure.election import clock
from tenure.election.background import background
from tenure.election.backstop import Backstop
from tenure.election.driver import Campaign
from tenure.election.settings import Settings
from tenure.election.term import Validity
from tenure.election.witness import Witness
from tenure.kube.config import Config
from tenure.log import log


class Hold:
    """The caller's thread uses `attach`, `start`, `enter` and `finish`, and nothing else."""

    def __init__(self, config: Config, settings: Settings, *, exit_on_overrun: bool) -> None:
        self.settings = settings
        self.validity = Validity(settings.lock)
        # Gives the token. Marked as running, so that a caller who stops waiting cannot cancel it.
        self.won: Future[int] = Future()
        self.won.set_running_or_notify_cancel()
        self._config = config
        self._witness = Witness.of(settings)
        self._exit_on_overrun = exit_on_overrun
        self._loop = background().loop
        self._finished = asyncio.Event()
        self._overrun: asyncio.TimerHandle | None = None
        self._backstop: Backstop | None = None
        self._arming = threading.Lock()
        self._body_loop: asyncio.AbstractEventLoop | None = None
        self._interrupt: Callable[[], None] = lambda: None
        self._hang_limit = 0.0
        self._began = asyncio.Event()

    def attach(
        self, loop: asyncio.AbstractEventLoop, interrupt: Callable[[], None], hang_limit: float
    ) -> None:
        """Call `interrupt` on `loop` when the term ends, and end the term if `loop` hangs."""
        self._body_loop, self._interrupt, self._hang_limit = loop, interrupt, hang_limit

    def start(self) -> None:
        self._running = asyncio.run_coroutine_threadsafe(self._run(), self._loop)

    def enter(self) -> None:
        """Say that the body is about to run. From here on, overrunning ends the process."""
        with self._arming:
            if not self.validity.remaining():
                raise self.validity.loss()
            if self._exit_on_overrun:
                self._backstop = Backstop()
                self._backstop.set(self.validity.deadline + self.settings.timings.stop_allowance)

    def finish(self) -> Future[None]:
        """Say that the body has stopped. The result is ready once the lock is released."""
        self.validity.end("the with block has ended")
        self._loop.call_soon_threadsafe(self._finished.set)
        return self._running

    async def _run(self) -> None:
        try:
            async with background().client(self._config) as client:
                campaign = Campaign(client, self.settings, self, self._witness)
                self._release = asyncio.create_task(self._release_when_finished(campaign))
                await campaign.run()
        except Exception as error:
            if self.won.done():
                log.exception("the election for %s failed", self.settings.lock)
            else:
                self.won.set_exception(error)
        # Not before the body has stopped, even if the campaign failed.
        await self._finished.wait()
        if self._witness:
            self._witness.close()

    async def _release_when_finished(self, campaign: Campaign) -> None:
        pulse = asyncio.create_task(self._take_pulse(campaign))
        await self._finished.wait()
        pulse.cancel()
        if self._overrun:
            self._overrun.cancel()
        if self._backstop:
            self._backstop.close()
        campaign.work_stopped(stop=True)

    async def _take_pulse(self, campaign: Campaign) -> None:
        """Renew only while the body could be cancelled, or a hung leader would lead for ever."""
        await self._began.wait()
        while self._body_loop:
            answered = asyncio.Event()
            self._on_body_loop(self._loop.call_soon_threadsafe, answered.set)
            try:
                async with asyncio.timeout(self._hang_limit):
                    await answered.wait()
            except TimeoutError:
                campaign.abandon(f"the event loop has hung for {self._hang_limit:g}s")
                return
            await asyncio.sleep(min(self.settings.timings.retry, self._hang_limit / 4))

    def _on_body_loop(self, callback: Callable[..., object], *args: object) -> None:
        if self._body_loop:
            # A closed loop answers no pulse, which is the right outcome.
            with suppress(RuntimeError):
                self._body_loop.call_soon_threadsafe(callback, *args)

    def begin(self, token: int, deadline: float) -> None:
        self.extend(deadline)
        self._began.set()
        self.won.set_result(token)

    def extend(self, deadline: float) -> None:
        allowance = self.settings.timings.stop_allowance
        with self._arming:
            if self._backstop:
                self._backstop.set(deadline + allowance)
            self.validity.deadline = deadline
        if self._overrun:
            self._overrun.cancel()
        # A little ahead of the kernel's timer, which cannot say why.
        self._overrun = self._loop.call_later(deadline + 0.9 * allowance - clock.now(), self._exit)

    def drain(self, successor: str) -> None:
        self.end(f"it is being handed over to {successor}")

    def end(self, reason: str) -> None:
        self.validity.end(reason)
        self._on_body_loop(self._interrupt)

    def _exit(self) -> None:
        if not self._backstop:
            return
        log.critical(
            "leader election lost: the work under %s did not stop, so the process exits. Call "
            "term.check() more often, or fence with term.token and set exit_on_overrun=False",
            self.settings.lock,
        )
        os._exit(1)
