"""Requests that are safe to repeat, at a limited rate and with the server's pace honoured."""

import asyncio
from typing import Any

from tenure.kube.client import Client
from tenure.kube.errors import ApiError, Unreachable
from tenure.kube.resources import Object

# By status, with None for no answer. With waits that double to 5 s, 16 attempts take a minute:
# enough for an API server to restart. After a 401, the second one carries a renewed credential.
ATTEMPTS = {None: 16, 401: 2, 429: 160, 502: 16, 503: 16, 504: 16}
LONGEST_WAIT = 60


class Throttle:
    def __init__(
        self, client: Client, qps: float | None, attempts: dict[int | None, int] = ATTEMPTS
    ) -> None:
        self._client = client
        self._attempts = attempts
        self._interval = 1 / qps if qps else 0
        self._next_at = self._paused_until = 0.0

    async def request(self, method: str, path: str, **options: Any) -> Object:
        attempt = 0
        while True:
            attempt += 1
            await self._turn()
            try:
                return await self._client.request(method, path, **options)
            except (ApiError, Unreachable) as error:
                status = error.status if isinstance(error, ApiError) else None
                if attempt >= self._attempts.get(status, 1):
                    raise
                asked = error.retry_after if isinstance(error, ApiError) else None
                wait = min(asked or min(0.1 * 2**attempt, 5), LONGEST_WAIT)
                # Every worker pauses, since the others' requests would meet the same.
                until = asyncio.get_running_loop().time() + wait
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
