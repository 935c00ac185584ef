"""Watches on lock objects. A process with many elections shares a few wide ones among them."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from tenure.backoff import Backoff
from tenure.election.clock import Clock
from tenure.election.core.timings import Timings
from tenure.kube.client import Client
from tenure.kube.errors import ApiError, KubeError
from tenure.kube.resources import Object, Resource

# Each watch takes a connection. After this many watches of single objects, the next covers a
# namespace, and after this many of namespaces, the next covers the cluster.
WATCHES_OF_A_WIDTH = 8


class Watcher(Protocol):
    """What receives the events of one lock object."""

    watch_crashed: Callable[[BaseException], None]

    def watch_changed(self, *, watching: bool, late: bool = False) -> None:
        """A watcher that joins `late` has missed what the watch delivered before."""

    def watch_event(self, kind: str, body: Object) -> None: ...

    def watch_forbidden(self, error: KubeError) -> None: ...


@dataclass(frozen=True)
class WatchTarget:
    """What a watch covers: an object, a namespace (no name), or the cluster (neither)."""

    resource: Resource
    namespace: str = ""
    name: str = ""

    @property
    def width(self) -> int:
        return (not self.name) + (not self.namespace)


class Watches:
    """The open watches of one client. It gives each election a watch that covers its lock."""

    def __init__(self, client: Client, clock: Clock) -> None:
        self.client, self.clock = client, clock
        self._open: dict[WatchTarget, _Watch] = {}
        self._joined: dict[Watcher, _Watch] = {}
        # RBAC may allow only named objects, or only some namespaces.
        self._forbidden: set[WatchTarget] = set()
        # The wide watches to open from the start, for locks that are known to come in a crowd.
        self.preferred: set[WatchTarget] = set()

    def join(self, watcher: Watcher, lock: WatchTarget, timings: Timings) -> None:
        scope = self._choose(lock)
        if scope not in self._open:
            self._open[scope] = _Watch(self, scope, timings)
        watch = self._joined[watcher] = self._open[scope]
        watch.watchers[lock].append(watcher)
        if watch.live:
            watcher.watch_changed(watching=True, late=True)

    def leave(self, watcher: Watcher, lock: WatchTarget) -> None:
        if watch := self._joined.pop(watcher, None):
            watch.watchers[lock].remove(watcher)
            if not watch.watchers[lock]:
                del watch.watchers[lock]
            if not watch.watchers:
                del self._open[watch.scope]
                watch.task.cancel()

    def restart(self, watcher: Watcher) -> None:
        if (watch := self._joined.get(watcher)) and watch.live:
            watch.restart()

    def narrow(self, watch: "_Watch") -> None:
        self._forbidden.add(watch.scope)
        for lock, watchers in list(watch.watchers.items()):
            for watcher in list(watchers):
                self.leave(watcher, lock)
                self.join(watcher, lock, watch.timings)

    def _choose(self, lock: WatchTarget) -> WatchTarget:
        wider = (WatchTarget(lock.resource, lock.namespace), WatchTarget(lock.resource))
        allowed = [lock, *(scope for scope in wider if scope not in self._forbidden)]
        for scope in allowed:
            if scope in self._open or scope in self.preferred:
                return scope
        for scope in allowed:
            if sum(each.width == scope.width for each in self._open) < WATCHES_OF_A_WIDTH:
                return scope
        return allowed[-1]


class _Watch:
    """One watch, reopened whenever it ends, whose events go to each object's watchers."""

    def __init__(self, owner: Watches, scope: WatchTarget, timings: Timings) -> None:
        self.scope = scope
        self.timings = timings
        self.watchers: defaultdict[WatchTarget, list[Watcher]] = defaultdict(list)
        self.live = False
        self._owner, self._client, self._clock = owner, owner.client, owner.clock
        self.task = asyncio.create_task(self._run())

    def restart(self) -> None:
        self.live = False
        self.task.cancel()
        self.task = asyncio.create_task(self._run(restarted=True))

    def _everyone(self) -> list[Watcher]:
        return [watcher for watchers in self.watchers.values() for watcher in watchers]

    def _set_live(self, live: bool) -> None:
        self.live = live
        for watcher in self._everyone():
            watcher.watch_changed(watching=live)

    async def _run(self, *, restarted: bool = False) -> None:
        try:
            if restarted:
                self._set_live(False)
            while True:
                opened_at = self._clock.now()
                pause = await self._attempt()
                self._set_live(False)
                await asyncio.sleep(opened_at + pause - self._clock.now())
        except Exception as error:
            for watcher in self._everyone():
                watcher.watch_crashed(error)

    async def _attempt(self) -> float:
        """Follow a watch to its end. Return how soon after its start the next watch may open."""
        pause = Backoff(self.timings.retry, longest=5, jitter=0.5).after(1)
        try:
            await self._follow()
        except ApiError as error:
            if error.status != 403:
                return max(pause, min(error.retry_after or 0, self.timings.lease))
            if self.scope.width:
                self._owner.narrow(self)
            for watcher in self._everyone():
                watcher.watch_forbidden(error)
            return 4 * self.timings.lease
        except KubeError:
            pass  # Without a watch the election polls, and a failed poll reports the cause.
        return pause

    async def _follow(self) -> None:
        resource, name = self.scope.resource, self.scope.name
        # Version 0 starts from the server's cache, with each object's state as its first event.
        params = {"resourceVersion": "0"}
        if name:
            params["fieldSelector"] = f"metadata.name={name}"
        async with self._client.watch(resource.path(self.scope.namespace), params=params) as events:
            self._set_live(True)
            async for kind, body in events:
                meta = body.get("metadata") or {}
                lock = WatchTarget(resource, meta.get("namespace", ""), meta.get("name", ""))
                for watcher in self.watchers.get(lock, ()):
                    watcher.watch_event(kind, body)
