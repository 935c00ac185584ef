"""Recording events in the background, so that a slow or failed request delays no reconcile."""

import asyncio
import time
from contextlib import suppress

from tenure.kube.client import Client
from tenure.kube.errors import KubeError
from tenure.kube.events import post_event
from tenure.kube.resources import EVENTS, Object
from tenure.kube.rights import explain_denial
from tenure.log import RepeatFilter

QUIET_FOR = 300.0
REMEMBERED = 4096
BACKLOG = 1000
FLUSH = 1.0


class Recorder:
    """A backlog of Kubernetes events, which `run` posts one at a time."""

    def __init__(self, client: Client, component: str) -> None:
        self._client = client
        self._component = component
        self._pending: asyncio.Queue[tuple[Object, str, str, str]] = asyncio.Queue(BACKLOG)
        # The events that wait, and the one that is being posted.
        self._backlog = 0
        self._sent: dict[tuple[str, str, str], float] = {}

    def record(self, about: Object, kind: str, reason: str, message: str) -> None:
        """A repeat within a few minutes is dropped, as is everything while the backlog is full."""
        key, now = _key(about, reason, message), time.monotonic()
        if self._pending.full() or now - self._sent.get(key, now - QUIET_FOR - 1) < QUIET_FOR:
            return
        self._sent[key] = now
        if len(self._sent) > REMEMBERED:
            del self._sent[next(iter(self._sent))]
        self._backlog += 1
        self._pending.put_nowait((about, kind, reason, message))

    async def run(self) -> None:
        failures = RepeatFilter()
        while True:
            about, kind, reason, message = await self._pending.get()
            try:
                await post_event(self._client, about, self._component, kind, reason, message)
            except KubeError as error:
                self._sent.pop(_key(about, reason, message), None)
                namespace = about["metadata"].get("namespace") or "default"
                why = explain_denial(error, EVENTS, namespace, ["create"])
                failures.warn(f"could not record an event: {why}")
            except Exception as error:
                failures.warn(f"could not record the event {reason!r}: {error}")
            else:
                failures.recovered()
            self._pending.task_done()
            self._backlog -= 1

    @property
    def busy(self) -> bool:
        return bool(self._backlog)

    async def flush(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._pending.join(), FLUSH)


def _key(about: Object, reason: str, message: str) -> tuple[str, str, str]:
    return about["metadata"].get("uid"), reason, message
