"""The one thread that runs a process's elections, out of reach of the caller's own event loop."""

import asyncio
import os
import threading
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tenure.election.campaign.shared_client import SharedClient
from tenure.inprocess.switching import Switching
from tenure.kube.client import Client
from tenure.kube.config import Config


class Background:
    """The election thread's event loop, and the API clients that its elections share."""

    def __init__(self) -> None:
        self._starting = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._shared_clients: dict[Config, SharedClient] = {}
        self._users: Counter[Config] = Counter()

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if not self._loop:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name="tenure", daemon=True).start()
            return self._loop

    @asynccontextmanager
    async def shared_client(self, config: Config) -> AsyncIterator[SharedClient]:
        """Share one client among the elections that use the same credentials."""
        if not self._users:
            self._switching = Switching()
        if config not in self._shared_clients:
            self._shared_clients[config] = SharedClient(Client(config))
        self._users[config] += 1
        try:
            yield self._shared_clients[config]
        finally:
            self._users[config] -= 1
            if not self._users[config]:
                del self._users[config]
                if not self._users:
                    self._switching.close()
                await self._shared_clients.pop(config).client.close()


# A forked child has no such thread, and starts its own. It keeps the parent's object alive, because
# collecting it would unregister sockets from the epoll instance that the two still share.
_generations = [Background()]
os.register_at_fork(after_in_child=lambda: _generations.append(Background()))


def background() -> Background:
    return _generations[-1]
