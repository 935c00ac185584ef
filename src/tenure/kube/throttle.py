"""Requests that are safe to repeat, at a limited rate and with the server's pace honoured."""

import asyncio
from collections.abc import Awaitable, Callable
from math import inf
from typing import Any, TypeVar

from tenure.backoff import Backoff
from tenure.kube.client import Client
from tenure.kube.errors import ApiError, Unreachable
from tenure.kube.resources import Object

# By status, with None for no answer. With waits that double to 5 s, 16 attempts take a minute:
# enough for an API server to restart. After a 401, the second attempt has a renewed credential.
ATTEMPTS = {None: 16, 401: 2, 429: 160, 502: 16, 503: 16, 504: 16}
BACKOFF = Backoff(0.2, 5)
LONGEST_WAIT = 60
# A restarted API server answers 403 until it has loaded the roles, so a 403 is doubted this long.
DOUBT = 10.0
# After a 403 has outlasted the doubt, others are believed for a while, or each would cost as much.
BELIEF = 60.0
# A busy quota's 409 refuses the write, and says nothing of the object.
QUOTA_ATTEMPTS = 8
# For a write that must not be repeated unless the server has refused it.
REFUSALS: dict[int | None, int] = {429: ATTEMPTS[429]}

T = TypeVar("T")


class Throttle:
    """Repeats a failed request as often as `attempts` allows, and outlasts a passing 403."""

    def __init__(
        self, client: Client, qps: float | None, attempts: dict[int | None, int] = ATTEMPTS
    ) -> None:
        self._client = client
        self._attempts = attempts
        self._interval = 1 / qps if qps else 0
        self._next_at = self._paused_until = 0.0
        self._believed_until = -inf

    async def request(self, method: str, path: str, **options: Any) -> Object:
        return await self.repeat(lambda: self._client.request(method, path, **options))

    async def repeat(self, requests: Callable[[], Awaitable[T]]) -> T:
        """Call `requests` again for as long as its failure may pass."""
        attempt, forbidden_at, loop = 0, inf, asyncio.get_running_loop()
        while True:
            attempt += 1
            await self._turn()
            try:
                return await requests()
            except (ApiError, Unreachable) as error:
                status = error.status if isinstance(error, ApiError) else None
                asked = error.retry_after if isinstance(error, ApiError) else None
                wait = min(asked or BACKOFF.after(attempt), LONGEST_WAIT)
                if status == 403:
                    forbidden_at, wait = min(forbidden_at, loop.time()), min(wait, 1)
                    if loop.time() - forbidden_at >= DOUBT:
                        self._believed_until = loop.time() + BELIEF
                    if loop.time() < self._believed_until:
                        raise
                elif isinstance(error, ApiError) and status == 409:
                    if error.is_conflict() or attempt >= QUOTA_ATTEMPTS:
                        raise
                elif attempt >= self._attempts.get(status, 1):
                    raise
                # Every worker pauses, since the others' requests would meet the same.
                until = loop.time() + wait
                self._paused_until = max(self._paused_until, until)

    async def _turn(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            at = max(loop.time(), self._next_at, self._paused_until)
            self._next_at = at + self._interval
            if at > loop.time():
                await asyncio.sleep(at - loop.time())
            if self._paused_until <= at:
                return
