"""`tenure.follow`: learning who leads, without campaigning."""

import asyncio
import os
import queue
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import suppress

from tenure.election.campaign.driver import Campaign
from tenure.election.core.timings import choose_timings
from tenure.election.settings import Settings, check_kind, split_lock
from tenure.inprocess.background import background
from tenure.kube.config import Config, load_config

News = str | None | Exception


class Following:
    """What `follow` returns. Each `for` or `async for` over it has a watch of its own."""

    def __init__(self, config: Config, settings: Settings) -> None:
        self._config = config
        self._settings = settings

    def _start(self, deliver: Callable[[News], None]) -> Future[None]:
        async def watch() -> None:
            try:
                async with background().shared_client(self._config) as shared_client:
                    await Campaign(shared_client, self._settings, None, on_leader=deliver).run()
            except Exception as error:
                deliver(error)

        return asyncio.run_coroutine_threadsafe(watch(), background().loop)

    def __iter__(self) -> Generator[str | None, None, None]:
        inbox: queue.SimpleQueue[News] = queue.SimpleQueue()
        watching = self._start(inbox.put)
        try:
            while not isinstance(news := inbox.get(), Exception):
                yield news
            raise news
        finally:
            watching.cancel()

    async def __aiter__(self) -> AsyncGenerator[str | None, None]:
        inbox: asyncio.Queue[News] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def deliver(news: News) -> None:
            with suppress(RuntimeError):  # The caller's loop has closed.
                loop.call_soon_threadsafe(inbox.put_nowait, news)

        watching = self._start(deliver)
        try:
            while not isinstance(news := await inbox.get(), Exception):
                yield news
            raise news
        finally:
            watching.cancel()


def follow(
    lock: str,
    *,
    lock_kind: str = "leases",
    preset: str = "kubernetes",
    kubeconfig: str | os.PathLike[str] | None = None,
    context: str | None = None,
    servers: Sequence[str] | None = None,
) -> Following:
    """Iterate, with `for` or `async for`, over who leads `NAMESPACE/NAME`, without campaigning.

    Gives the present holder first, then each change. None means that nobody is known to lead.

    ```python
    for holder in tenure.follow("billing/invoicer"):
        print(holder or "nobody", "leads")
    ```
    """
    namespace, name = split_lock(lock)
    timings = choose_timings(preset, None, None, None)
    config = load_config(kubeconfig, context, servers)
    return Following(
        config, Settings(namespace or config.namespace, name, timings, kind=check_kind(lock_kind))
    )
