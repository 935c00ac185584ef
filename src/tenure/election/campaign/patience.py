"""Waiting out the refusals of an API server that has just started, or is overloaded."""

import asyncio
from collections.abc import Awaitable, Callable
from math import inf
from typing import TypeVar

from tenure.election.clock import SYSTEM, Clock
from tenure.kube.errors import ApiError, KubeError

# A restarted API server refuses everybody until it has loaded its RBAC rules.
DOUBT, DOUBT_PAUSE = 5.0, 0.5
LONGEST_BUSY = 60.0

T = TypeVar("T")


class Doubt:
    """Tells a passing 403 from a lasting refusal, over the attempts at one kind of request."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._since = clock, inf

    def doubts(self, error: KubeError) -> bool:
        """Whether `error` is a 403, and the run of them is too short to be believed."""
        if not (isinstance(error, ApiError) and error.status == 403 and error.body):
            self.reset()
            return False
        self._since = min(self._since, self._clock.now())
        return self._clock.now() < self._since + DOUBT

    def reset(self) -> None:
        self._since = inf


async def patiently(request: Callable[[], Awaitable[T]], clock: Clock = SYSTEM) -> T:
    """Repeat `request` through a first 403, and through 429 and 503. Raise a refusal that lasts.

    The request must be safe to repeat: a read, a dry run, or a write conditional on a version.
    """
    doubt, started_at = Doubt(clock), clock.now()
    while True:
        try:
            return await request()
        except ApiError as error:
            pause = max(error.retry_after or 0, DOUBT_PAUSE)
            # A proxy's 503 often means a wrong address, which waiting does not cure.
            limit = LONGEST_BUSY if error.body or error.retry_after else DOUBT
            busy = error.status in (429, 503) and clock.now() + pause < started_at + limit
            if not (doubt.doubts(error) or busy):
                raise
        await asyncio.sleep(pause)
