"""Requests that are safe to repeat, at a limited rate and with the server's pace honoured."""

import asyncio
from typing import Any

from tenure.kube.client import Client
from tenure.kube.errors import ApiError, Unreachable
from tenure.kube.resources import Object

# With waits that double to 5 s, about a minute: enough for an API server to restart.
ATTEMPTS = 16
PASSING = (429, 502, 503, 504)


class Throttle:
    def __init__(self, client: Client, qps: float | None) -> None:
        self._client = client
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
                refusal = error if isinstance(error, ApiError) else None
                busy = refusal and refusal.status == 429
                if (refusal and refusal.status not in PASSING) or attempt >= ATTEMPTS * (
                    10 if busy else 1
                ):
                    raise
                wait = (refusal and refusal.retry_after) or min(0.1 * 2**attempt, 5)
                # Every worker pauses, since the others' requests would meet the same.
                self._paused_until = asyncio.get_running_loop().time() + min(wait, 60)

    async def _turn(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            at = max(loop.time(), self._next_at, self._paused_until)
            self._next_at = at + self._interval
            if at > loop.time():
                await asyncio.sleep(at - loop.time())
            if self._paused_until <= at:
                return
