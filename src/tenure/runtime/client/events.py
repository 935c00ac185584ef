"""Recording events in the background, so that a slow or failed request delays no reconcile."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from tenure.kube.client import Client
from tenure.kube.errors import KubeError
from tenure.kube.events import new_event, post
from tenure.kube.resources import EVENTS, Object
from tenure.kube.rights import explain_denial
from tenure.kube.troubles import REPORTER
from tenure.log import RepeatFilter

QUIET_FOR = 300.0
REMEMBERED = 4096
BACKLOG = 1000
FLUSH = 1.0


class Recorder:
    """A backlog of Kubernetes events, which `run` posts one at a time."""

    def __init__(self, client: Client, component: str, admits: Callable[[Object], bool]) -> None:
        self._client, self._component, self._admits = client, component, admits
        self._pending: asyncio.Queue[tuple[tuple[str, ...], Object]] = asyncio.Queue(BACKLOG)
        # The events that wait, and the one that is being posted.
        self.backlog = 0
        self._sent: dict[tuple[str, ...], float] = {}

    def record(
        self, about: Object, kind: str, reason: str, message: str, controller: str = ""
    ) -> None:
        """A repeat within a few minutes is dropped, as is everything while the backlog is full.

        With a `controller`, this is Tenure's own word on how that fares with the object.
        """
        event, now = new_event(about, self._component, kind, reason, message), time.monotonic()
        if controller:
            event |= {"reportingComponent": REPORTER, "action": controller}
        key = *event["involvedObject"].values(), controller, reason, event["message"]
        if self._pending.full() or now - self._sent.get(key, now - QUIET_FOR - 1) < QUIET_FOR:
            return
        self._sent[key] = now
        if len(self._sent) > REMEMBERED:
            del self._sent[next(iter(self._sent))]
        self.backlog += 1
        self._pending.put_nowait((key, event))

    def forget(self, uid: str, controller: str) -> None:
        """Let none of a controller's earlier events on an object make a later one a repeat."""
        self._sent = {k: at for k, at in self._sent.items() if k[-4:-2] != (uid, controller)}

    async def run(self) -> None:
        failures = RepeatFilter()
        while True:
            key, event = await self._pending.get()
            try:
                if self._admits(event):
                    await post(self._client, event)
            except KubeError as error:
                self._sent.pop(key, None)
                why = explain_denial(error, EVENTS, event["metadata"]["namespace"], ["create"])
                failures.warn(f"could not record an event: {why}")
            except Exception as error:
                failures.warn(f"could not record the event {event['reason']!r}: {error}")
            else:
                failures.recovered()
            self._pending.task_done()
            self.backlog -= 1

    async def flush(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._pending.join(), FLUSH)
