"""Many workers' requests, at a limited rate and with the server's pace honoured."""

import asyncio
from typing import Any

from tenure.kube.client import Client
from tenure.kube.resources import Object
from tenure.kube.retry import Retrier, Retry


class Throttle:
    """Sends at most `qps` requests a second. While one waits to be repeated, all of them wait."""

    def __init__(self, client: Client, qps: float | None, retry: Retry = Retry.OUTAGES) -> None:
        self._client = client
        self._retry = retry
        self._retrier = Retrier(client.is_ready, self._pause)
        self._interval = 1 / qps if qps else 0
        self._next_at = self._paused_until = 0.0

    async def request(self, method: str, path: str, **options: Any) -> Object:
        async def send() -> Object:
            await self._turn()
            return await self._client.request(method, path, retry=Retry.NEVER, **options)

        return await self._retrier.run(self._retry, send)

    async def _pause(self, seconds: float) -> None:
        """Hold every worker at its next turn, since the others' requests would meet the same."""
        self._paused_until = max(self._paused_until, asyncio.get_running_loop().time() + seconds)

    async def _turn(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            at = max(loop.time(), self._next_at, self._paused_until)
            self._next_at = at + self._interval
            if at > loop.time():
                await asyncio.sleep(at - loop.time())
            if self._paused_until <= at:
                return
