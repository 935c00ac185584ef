"""The one thread that runs a process's elections, out of reach of the caller's own event loop."""

import asyncio
import os
import threading
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tenure.election.campaign.shared_client import Link
from tenure.kube.client import Client
from tenure.kube.config import Config


class Background:
    def __init__(self) -> None:
        self._starting = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._links: dict[Config, Link] = {}
        self._users: Counter[Config] = Counter()

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if not self._loop:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name="tenure", daemon=True).start()
            return self._loop

    @asynccontextmanager
    async def link(self, config: Config) -> AsyncIterator[Link]:
        """Share one client among the elections that use the same credentials."""
        if config not in self._links:
            self._links[config] = Link(Client(config))
        self._users[config] += 1
        try:
            yield self._links[config]
        finally:
            self._users[config] -= 1
            if not self._users[config]:
                del self._users[config]
                await self._links.pop(config).client.close()


# A forked child has no such thread, and starts its own. It keeps the parent's object alive, because
# collecting it would unregister sockets from the epoll instance that the two still share.
_generations = [Background()]
os.register_at_fork(after_in_child=lambda: _generations.append(Background()))


def background() -> Background:
    return _generations[-1]
