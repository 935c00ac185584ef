"""A limit on requests in flight that hanging ones cannot use up."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

# Each request at once costs a connection, and more of them only queue at the server.
AT_ONCE = 32
# After this long, a request waits on something of its own, such as a webhook that does not answer.
PATIENCE = 2.0


class Slots:
    def __init__(self) -> None:
        self._free = asyncio.Semaphore(AT_ONCE)

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        await self._free.acquire()

        def give_back() -> None:
            if not timer.cancelled():
                timer.cancel()
                self._free.release()

        timer = asyncio.get_running_loop().call_later(PATIENCE, give_back)
        try:
            yield
        finally:
            give_back()
