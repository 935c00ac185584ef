"""`--leader-elect=false`: one endless term, with no lock and no protection."""

import asyncio
from math import inf

from tenure.election.campaign.report import STATUS
from tenure.election.core.notes import Notes
from tenure.election.roles import ReplicaStatus, Work
from tenure.election.settings import Settings
from tenure.log import log

UNPROTECTED = "leader election is off: nothing stops a second copy from running"


class Solo:
    """The candidate when leader election is off. It grants one endless term, with token 0."""

    def __init__(self, settings: Settings, work: Work) -> None:
        self.settings, self.notes = settings, Notes()
        self._work = work
        self._done = asyncio.Event()

    async def run(self) -> None:
        if not self._done.is_set():
            log.warning(UNPROTECTED)
            STATUS.labels(self.settings.name).set(1)
            self._work.begin(0, inf)
            await self._done.wait()

    def stop(self) -> None:
        """The term lasts until its work has stopped, and none follows."""

    def work_stopped(self, *, stop: bool = False) -> None:
        self._done.set()

    def abandon(self, reason: str) -> None:
        """Nobody is waiting to take over."""

    def decline(self) -> None:
        """Nobody asks for a handover."""

    def set_eligible(self, eligible: bool) -> None:
        """No other replica could lead instead, so the term does not depend on this."""

    def warn(self, reason: str, message: str) -> None:
        """There is no lock to post an event on."""

    def replica_status(self) -> ReplicaStatus:
        return ReplicaStatus(self.settings.holder, 0, inf)
