"""What all the calls of one replica share, and the points at which a trial can listen in."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from tenure.concurrency import Slots, Tasks
from tenure.errors import TenureError
from tenure.inprocess.term import AsyncTerm
from tenure.kube.client import Client
from tenure.kube.detour import cache_changes
from tenure.kube.discovery import Discovery
from tenure.kube.listwatch import Change, Selection
from tenure.kube.resources import Object
from tenure.log import RepeatFilter, log
from tenure.runtime.cache.barrier import Barrier
from tenure.runtime.cache.informer import Informers
from tenure.runtime.client.events import Recorder
from tenure.runtime.client.ownership import Writer

REFUSAL_MEMORY = 600.0


@dataclass(frozen=True)
class Failure:
    """An error from a user's code. `reconcile` has the controller and the key, if it is retried."""

    what: str
    error: BaseException
    reconcile: tuple[str, str] | None = None


class Taps:
    """Where a trial sees and disturbs a replica. These defaults leave it alone."""

    def __init__(self) -> None:
        # By schedule, the keys whose next slot is due now. The manager's own key is empty.
        self.forced: defaultdict[str, set[str]] = defaultdict(set)
        # If not empty, the namespaces in which the webhooks apply, in place of the watched ones.
        self.reviewed: list[str] = []

    async def request(self, client: Client, method: str, path: str, **options: Any) -> Object:
        """Send a request of `ctx.kube`."""
        return await client.request(method, path, **options)

    def changes(
        self, client: Client, selection: Selection, on_watching: Callable[[bool], None]
    ) -> AsyncIterator[Change]:
        """Follow the objects of a cache."""
        return cache_changes(client, selection, on_watching)

    def shows(self, obj: Object) -> bool:
        """Whether a list of the whole cluster includes an object."""
        return True

    def admits(self, event: Object) -> bool:
        """Whether to post an Event."""
        return True

    def expects(self, failure: Failure) -> bool:
        """Whether a failure need not be logged."""
        return False


class Access:
    """One replica's way to the cluster. `lock` is the manager's, as `NAMESPACE/NAME`."""

    def __init__(self, client: Client, lock: str, tasks: Tasks, taps: Taps) -> None:
        self.client, self.lock, self.taps = client, lock, taps
        self.home, _, self.name = lock.partition("/")
        self.discovery, self.slots = Discovery(client), Slots()
        self.informers = Informers(client, tasks, taps.changes, Writer(self.name, "").prefix)
        self.recorder = Recorder(client, self.name, taps.admits)
        # By object, the turn to write it. This replica's writers would only refuse one another.
        self.turns: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        self.barriers: WeakKeyDictionary[AsyncTerm, Barrier] = WeakKeyDictionary()
        self._refused: dict[str, float] = {}
        self._errors = RepeatFilter(log.error)

    def function_failed(self, what: str, error: BaseException) -> None:
        """Report an error from a function that no `ctx` belongs to, such as an index's."""
        if self.taps.expects(Failure(what, error)):
            return
        if isinstance(error, TenureError):
            self._errors.warn(f"{what}: {error}")
        else:
            log.error("%s: %s", what, type(error).__name__, exc_info=error)

    def note_refusal(self, right: str) -> None:
        """Do without an optional right for a while, in place of asking for it on every write."""
        self._refused[right] = time.monotonic() + REFUSAL_MEMORY

    def lacks(self, right: str) -> bool:
        return right in self._refused and time.monotonic() < self._refused[right]
