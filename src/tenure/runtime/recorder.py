"""Recording events in the background, so that one that fails or hangs holds up nothing."""

import asyncio
import time
from contextlib import suppress

from tenure.kube.client import Client
from tenure.kube.errors import KubeError
from tenure.kube.events import post_event
from tenure.kube.resources import EVENTS, Object
from tenure.kube.rights import explain_denial
from tenure.log import log

QUIET_FOR = 300.0
REMEMBERED = 4096
BACKLOG = 1000
FLUSH = 1.0


class Recorder:
    def __init__(self, client: Client, component: str) -> None:
        self._client = client
        self._component = component
        self._pending: asyncio.Queue[tuple[Object, str, str, str]] = asyncio.Queue(BACKLOG)
        self._sent: dict[tuple[str, str, str], float] = {}

    def record(self, about: Object, kind: str, reason: str, message: str) -> None:
        """A repeat within a few minutes is dropped, as is everything while the backlog is full."""
        key, now = (about["metadata"].get("uid"), reason, message), time.monotonic()
        if self._pending.full() or now - self._sent.get(key, now - QUIET_FOR - 1) < QUIET_FOR:
            return
        self._sent[key] = now
        if len(self._sent) > REMEMBERED:
            del self._sent[next(iter(self._sent))]
        self._pending.put_nowait((about, kind, reason, message))

    async def run(self) -> None:
        said = ""
        while True:
            about, kind, reason, message = await self._pending.get()
            try:
                await post_event(self._client, about, self._component, kind, reason, message)
            except KubeError as error:
                namespace = about["metadata"].get("namespace") or "default"
                if said != (said := explain_denial(error, EVENTS, namespace, ["create"])):
                    log.warning("could not record an event: %s", said)
            except Exception as error:
                log.warning("could not record the event %r: %s", reason, error)
            self._pending.task_done()

    async def flush(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._pending.join(), FLUSH)
