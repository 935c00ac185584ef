"""One replica of `tenure run`: what terms, signals and the command's exit mean to each other."""

import asyncio
import signal
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from math import inf

from tenure.election.campaign.peer_link import PeerLink
from tenure.election.clock import SYSTEM, Clock
from tenure.election.core.liaison import STOP
from tenure.election.roles import Candidate, ReplicaStatus, Work
from tenure.errors import TenureError
from tenure.log import log
from tenure.supervise.command import Command
from tenure.supervise.promises import Promises

SHUTDOWN = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
# Signals that are not forwarded: they cannot be caught, concern this process, or do job control.
OUR_OWN = "KILL STOP CHLD PIPE XFSZ XCPU ILL TRAP ABRT BUS FPE SEGV SYS TSTP TTIN TTOU CONT"
FORWARDED = signal.valid_signals() - {
    *SHUTDOWN,
    *(signal.Signals[f"SIG{n}"] for n in OUR_OWN.split()),
}
LOST = 1
CANNOT_SUPERVISE = "cannot supervise the command any longer"


class CommandRunner:
    """The main loop of `tenure run`, which starts and stops a command as terms begin and end.

    With no `argv`, the replica is a sidecar, whose work is to keep what it has promised.
    """

    def __init__(
        self,
        candidacy: Callable[[Work], Candidate],
        argv: Sequence[str],
        grace: float,
        rejoin: bool,
        clock: Clock = SYSTEM,
    ) -> None:
        self.campaign = candidacy(self)
        settings = self.campaign.settings
        self._allowance = settings.timings.stop_allowance
        self._grace, self._rejoin, self._now = grace, rejoin, clock.now
        self._loop = asyncio.get_running_loop()
        env = {"TENURE_IDENTITY": settings.holder}
        self._command = Command(argv, env, self._exited) if argv else None
        self.promises = Promises(grace, clock.now)
        self._kept: asyncio.TimerHandle | None = None
        self._status = 0
        self._stopping = self._lost = self._yielding = False
        self._deadline = self._grace_ends = self._limit = inf

    async def run(self) -> int:
        for number in SHUTDOWN:
            self._loop.add_signal_handler(number, self._shut_down, number)
        for number in FORWARDED:
            if signal.getsignal(number) != signal.SIG_IGN:
                self._loop.add_signal_handler(number, self._forward, number)
        async with AsyncExitStack() as stack:
            if self._command:
                stack.callback(self._command.close)
                await self._command.ready()
            campaign = asyncio.ensure_future(self.campaign.run())
            if self._command:
                # A cancelled campaign does not release the lock, since the command may be alive.
                self._command.broken.add_done_callback(lambda _: campaign.cancel())
            try:
                await campaign
            except asyncio.CancelledError:
                if self._command and self._command.broken.done():
                    error = self._command.broken.exception()
                    raise TenureError(f"{CANNOT_SUPERVISE}: {error!r}") from error
                raise
        return self._status

    def promise(self, status: ReplicaStatus) -> ReplicaStatus:
        """A command needs no promise, since the lock is not released while it runs."""
        return status if self._command else self.promises.make(status)

    def begin(self, token: int, deadline: float) -> None:
        self.promises.open = True
        self._lost = self._yielding = False
        self._deadline, self._grace_ends = deadline, inf
        if self._command:
            self._command.start(token, min(deadline, self._limit), self._kill_at())

    def extend(self, deadline: float) -> None:
        self._deadline = deadline
        self._set_times()

    def heed(self, link: PeerLink) -> None:
        """Stop the command by its deputies' deadline too."""
        link.on_deadline = self._set_limit
        if self._command:
            self._command.spared = link.pid

    def _set_limit(self, deadline: float) -> None:
        """The deputies let the command run until `deadline`, which may be sooner than before."""
        self._limit = deadline
        self._set_times()

    def drain(self, successor: str) -> None:
        self._yielding = True
        if not self._stopping:
            self._forward(signal.SIGTERM)
        self._start_grace()
        if not self._command:
            self._keep_promises()

    def end(self, reason: str) -> None:
        self._lost, self._deadline = True, min(self._deadline, self._now())
        self._start_grace()
        if not self._command:
            self._keep_promises()

    def _keep_promises(self) -> None:
        """Promise nothing more, and count the work as stopped once the last promise has run out."""
        self.promises.open = False
        if self._kept:
            self._kept.cancel()
        if wait := self.promises.outstanding:
            settings = self.campaign.settings
            about = {"lock": settings.lock, "identity": settings.holder}
            log.info("waiting %.1fs, for which /leader has promised the term", wait, extra=about)
        self._kept = self._loop.call_later(wait, self._exited, 0, False)

    def _kill_at(self) -> float:
        overrun_at = self._deadline + min(self._allowance, self._grace)
        return min(overrun_at, self._grace_ends, self._limit + STOP)

    def _set_times(self) -> None:
        if self._command:
            term_at = 0 if self._lost else min(self._deadline, self._limit)
            self._command.set_times(term_at, self._kill_at())

    def _start_grace(self) -> None:
        self._grace_ends = min(self._grace_ends, self._now() + self._grace)
        self._set_times()

    def _forward(self, number: int) -> None:
        if self._command:
            self._command.signal(number)

    def _shut_down(self, number: int) -> None:
        # Many programs abort on a second signal, and a handover has sent the first.
        told, self._stopping = self._yielding and not self._stopping, True
        if self._command and self._command.running:
            if not told:
                self._forward(number)
            self._start_grace()
            self.campaign.stop()
        elif self.promises.outstanding:
            self._keep_promises()
            self.campaign.stop()
        else:
            self.campaign.work_stopped(stop=True)

    def _exited(self, status: int, expired: bool) -> None:
        lost = self._lost or expired
        rejoin = (self._rejoin if lost else self._yielding) and not self._stopping
        if not rejoin:
            self._status = LOST if lost and not self._stopping else status
        self.campaign.work_stopped(stop=not rejoin)
        if self._command:
            log.info("the command ended with status %d", status)
        if lost:
            log.warning("leader election lost; %s", "standing by" if rejoin else "exiting")
