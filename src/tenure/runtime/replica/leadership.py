"""A manager's part in one election: carries out what `phases` decides, and reports back to it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from tenure.concurrency import Tasks, run_to_end
from tenure.election.handover import offer_handover
from tenure.errors import LeadershipLost
from tenure.inprocess.guard import TermGuard, exit_now
from tenure.log import log
from tenure.runtime.replica.phases import Action, Phase, Phases
from tenure.runtime.replica.readiness import Readiness
from tenure.runtime.replica.term_work import Duties, TermWork

HANG_LIMIT = 60.0


class Leadership:
    """The main loop for the lock, or in a sharded manager for one bucket."""

    def __init__(
        self,
        guard: TermGuard,
        phases: Phases,
        duties: Duties,
        bucket: int,
        now: Callable[[], float],
    ) -> None:
        self.guard, self.phases, self._now = guard, phases, now
        self._duties, self._bucket = duties, bucket
        self.wake = asyncio.Event()
        self._joined = False
        # Set at the start of each term.
        self._work: TermWork

    @property
    def working(self) -> bool:
        return self.phases.phase not in (Phase.STARTING, Phase.STANDBY, Phase.DONE)

    async def run(self, readiness: Readiness, on_term: Callable[[bool], None]) -> None:
        """Return once the phases are done, the work has stopped and the lock is released.

        `on_term` hears when each term's work begins and ends.
        """
        self._on_term = on_term
        self.guard.attach(asyncio.get_running_loop(), self.wake.set, HANG_LIMIT, drains=True)
        try:
            # Even after a failure, the work has stopped by the end of this block.
            async with Tasks() as tasks:
                await self._drive(readiness, tasks)
        finally:
            if self._joined:
                await run_to_end(asyncio.wrap_future(self.guard.finish()))

    async def _drive(self, readiness: Readiness, tasks: Tasks) -> None:
        while True:
            self.wake.clear()
            self._observe(now := self._now(), readiness)
            for action in self.phases.advance(now):
                await self._carry_out(action, tasks)
            if self.phases.phase is Phase.DONE:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(min(self.phases.wake_at - now, HANG_LIMIT)):
                    await self.wake.wait()

    def _observe(self, now: float, readiness: Readiness) -> None:
        guard, phases, replica_status = self.guard, self.phases, self.guard.replica_status()
        phases.assessed(now, readiness.ability)
        phases.saw_lock(now, vacant=replica_status.ready and not replica_status.leader)
        if replica_status.ready:
            readiness.announce(guard.warn)
        if guard.won.done():
            # Raises if the election has failed.
            guard.won.result()
            phases.saw_term(handing_over=guard.draining, lost=guard.lost)
        if phases.phase is Phase.YIELDING:
            phases.saw_work(self._work.longest_reconcile())

    async def _carry_out(self, action: Action, tasks: Tasks) -> None:
        guard = self.guard
        match action:
            case Action.JOIN:
                self._joined = True
                guard.start()
                self._wake_when_won()
            case Action.CAMPAIGN | Action.STAND_ASIDE:
                guard.set_eligible(action is Action.CAMPAIGN)
            case Action.START_WORK:
                self._work = TermWork(guard, self._duties, self._bucket, self.wake.set)
                tasks.spawn(self._run_work(self._work))
            case Action.OFFER_HANDOVER:
                tasks.spawn(offer_handover(self._duties.access.client, guard.settings))
            case Action.STEP_DOWN:
                log.warning(
                    "stepping down from %s, since no controller can run", guard.settings.lock
                )
            case Action.HOLD:
                self._work.hold(True)
                self.wake.set()
            case Action.DECLINE:
                log.info("keeping %s, since a long reconcile is running", guard.settings.lock)
                guard.decline()
                self._work.hold(False)
            case Action.DRAIN:
                self._work.drain()
            case Action.CANCEL:
                self._work.cancel()
            case Action.ABORT:
                exit_now(
                    "a cancelled reconcile, or a thread that it started, did not stop, so the "
                    "process exits without releasing the lock. Let asyncio.CancelledError through, "
                    "call ctx.term.check() in threads, or raise --grace"
                )
            case Action.REJOIN:
                if self.phases.lost:
                    log.warning("leader election lost; standing by")
                await asyncio.wrap_future(guard.rejoin())
                self._wake_when_won()

    def _wake_when_won(self) -> None:
        loop = asyncio.get_running_loop()
        self.guard.won.add_done_callback(lambda _: loop.call_soon_threadsafe(self.wake.set))

    async def _run_work(self, work: TermWork) -> None:
        # If the term has expired already, the election is about to report it as lost.
        with suppress(LeadershipLost):
            self.guard.enter()
            self._on_term(True)
            await work.run()
        self._on_term(False)
        self.phases.work_stopped()
        self.wake.set()
