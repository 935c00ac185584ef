"""One run of a manager in the test's process: what it writes, and whether it is at rest."""

import asyncio
import sys
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

import msgspec

from tenure import Manager, TemporaryError
from tenure.kube.client import JSON, Client
from tenure.kube.discovery import NotServed
from tenure.kube.errors import ApiError, Unreachable
from tenure.kube.listwatch import Change, Selection, pages
from tenure.kube.objects import key_of
from tenure.kube.resources import Object
from tenure.runtime.probe import Failure, Options, Probe, resends
from tenure.testing.deadline import Deadline
from tenure.testing.faults import Crash, FaultInjector, Kind
from tenure.testing.scope import is_namespace
from tenure.testing.writes import Write, describe

# A requeue sooner than this is on its way, and a later one must be fired.
SOON = 1.0
MOST_FAILURES = 4
STOP_LIMIT = 5.0

# The replica whose code is running. It is None in the test's own code.
running: ContextVar["Observer | None"] = ContextVar("tenure_trial_replica", default=None)


class Observer(Probe):
    """A manager from its start to its stop. It holds no election, and so allows breakpoints."""

    def __init__(self, manager: Manager, options: Options, faults: FaultInjector) -> None:
        super().__init__(manager)
        self.forced, self.dead = faults.forced, False
        # The requests that have been sent, those that are under way, and the writes among them.
        self.sent = self._under_way = self._writing = 0
        self._faults, self._scope = faults, faults.namespace.scope
        self.reviewed = faults.namespace.reviewed
        self._last_sent: dict[str, object] = {}
        # By controller and key, the last error. Any other failure is under None.
        self._errors: dict[tuple[str, str] | None, Failure] = {}
        # The failures since the last `TemporaryError`, which counts as a requeue.
        self._streaks: Counter[tuple[str, str]] = Counter()
        self._hurried: set[tuple[str, str]] = set()
        # For the place of a write that is a task of its own, as under `asyncio.gather`.
        sys.set_coroutine_origin_tracking_depth(1)
        (context := copy_context()).run(running.set, self)
        self._task = asyncio.create_task(self.run(options), context=context)

    async def request(self, client: Client, method: str, path: str, **options: Any) -> Object:
        self.sent, self._under_way = self.sent + 1, self._under_way + 1
        try:
            if method == "GET" or "dryRun" in (options.get("params") or {}):
                return await client.request(method, path, **options)
            return await self._write(client, method, path, options)
        finally:
            self._under_way -= 1

    async def _write(self, client: Client, method: str, path: str, options: Object) -> Object:
        faults, body = self._faults, msgspec.json.decode(msgspec.json.encode(options.get("body")))
        before = None if method == "POST" else await faults.namespace.read(path)
        if self.dead:
            raise Crash
        faults.require_own(before)
        write = describe(method, path, options.get("content_type", JSON), body)
        write.may_conflict, point = not resends.get(), faults.next_point(write)
        # A write that changes nothing makes no point, and must not take the fault of the next.
        repeated = before and self._last_sent.get(path) == _content(body)
        self._last_sent[path] = _content(body)
        if not repeated and write.may_conflict and faults.is_due(point, Kind.CONFLICT):
            raise faults.strike(_conflict(write))
        if not repeated and faults.fault and faults.is_due(point, Kind.LATE):
            faults.fault.held = partial(faults.deliver, method, path, options)
            raise faults.strike(Unreachable("explore has held this write back"))
        self._writing += 1
        try:
            with self._scope.writing():
                answer = await client.request(method, path, **options)
                write.changed = faults.saw(answer, before, of_status=path.endswith("/status"))
            if is_namespace(answer):
                await faults.namespace.extend_webhooks()
        finally:
            self._writing -= 1
        write.name = write.name or (answer.get("metadata") or {}).get("name", "")
        faults.landed(
            write, self.crash, Unreachable("explore has dropped the answer to this write")
        )
        return answer

    async def changes(
        self, client: Client, selection: Selection, on_watching: Callable[[bool], None]
    ) -> AsyncIterator[Change]:
        faults = self._faults
        relists, stream = faults.relists, super().changes(client, selection, on_watching)
        async with aclosing(stream):  # type: ignore[type-var]
            async for change in self._scope.filtered(stream):
                if change[0] in ("changed", "deleted"):
                    await faults.flowing.wait()
                    if faults.relists != relists:
                        # The informer starts again, with a list.
                        return
                yield change
        await faults.flowing.wait()

    def shows(self, obj: Object) -> bool:
        return self._scope.holds(obj)

    def admits(self, event: Object) -> bool:
        self._faults.events += [] if self.dead else [event]
        return not self.dead

    def expects(self, failure: Failure) -> bool:
        error: BaseException | None = failure.error
        while error and error not in self._faults.injected:
            error = error.__cause__ or error.__context__
        expected = bool(error or self.dead)
        temporary = isinstance(failure.error, TemporaryError)
        if place := failure.reconcile:
            self._streaks[place] = 0 if temporary else self._streaks[place] + 1
        if place or not (expected or temporary):
            self._errors[failure.reconcile] = failure
        return expected

    def crash(self) -> None:
        """Let no more of this replica's writes through. Any thread may call this."""
        self.dead = True
        self.end_terms("the trial has crashed it")

    async def stop(self) -> None:
        running = self.running()
        self.crash()
        while self._writing:
            await asyncio.sleep(0.001)
        if not self._task.done():
            # The second cancellation cuts the drain short.
            self._task.cancel()
            self._task.cancel()
            if not (await asyncio.wait([self._task], timeout=1))[0]:
                deadline = Deadline(STOP_LIMIT, "the manager did not stop")
                await deadline.until(lambda: "" if self._task.done() else running or "it is busy")
            with suppress(asyncio.CancelledError):
                await self._task

    def starting(self) -> str:
        """What the replica is waiting for before it can work. Raises if it never will."""
        __tracebackhide__ = True
        if self._task.done():
            self._task.result()
        if obstacle := self.obstacle():
            raise AssertionError(f"the manager cannot work: {obstacle}")
        return "" if self.dead else self.unstarted()

    def busy(self) -> str:
        """What is queued, running or on its way. Raises if something keeps failing."""
        __tracebackhide__ = True
        if failure := self._errors.pop(None, None):
            raise AssertionError(f"{failure.what}: {failure.error}") from failure.error
        if waiting := self.starting() or self.running():
            return waiting
        for each in self.pending():
            name, key = place = each.controller, each.key
            failures = min(each.failures, self._streaks[place])
            if failures >= MOST_FAILURES:
                error = self._errors[place].error
                why = f"{name} failed {failures} times in a row on {key}: {error}"
                raise AssertionError(why) from error
            if failures == 1 and place not in self._hurried:
                self._hurried.add(place)
                self.force(each)
            if failures or (each.failures and each.wait < SOON):
                return f"{name} is to retry {key}, after: {self._errors[place].error}"
            if each.wait < SOON:
                return f"{name} keeps requeueing {key} after {each.wait:g}s"
        return "a request is under way" if self._under_way else self.in_background()

    async def behind(self, admin: Client) -> str:
        """Which cache does not yet show what the API server has."""
        for name in self.absent():
            with suppress(NotServed):
                await self._faults.namespace.discovery.named(name)
                return f"the optional cache of {name} has not found its CRD"
        selections = list(self.cached())
        listed = await asyncio.gather(*(self._stored(admin, each) for each in selections))
        cached = self.cached()
        for selection, stored in zip(selections, listed, strict=True):
            if differing := {key for key, _ in stored.items() ^ cached.get(selection, {}).items()}:
                return f"the {selection.resource.kind} {min(differing)} keeps changing"
        return ""

    async def _stored(self, admin: Client, selection: Selection) -> dict[str, str]:
        return {
            key_of(item): item["metadata"]["resourceVersion"]
            for part in self._scope.narrowed(selection)
            async for page, _ in pages(admin, part)
            for item in filter(self.shows, page)
        }


def _content(body: Any) -> object:
    """A body without the uid and the version that it is conditional on."""
    if isinstance(body, list):
        return [step for step in body if step.get("path") != "/metadata/resourceVersion"]
    metadata = (body or {}).get("metadata") or {}
    return (body or {}) | {"metadata": metadata | {"uid": "", "resourceVersion": ""}}


def _conflict(write: Write) -> ApiError:
    # A creation of a free name can only conflict at a busy ResourceQuota.
    kind = "resourcequotas" if write.verb == "create" else write.resource.partition("/")[0]
    message = "explore has refused this write: the object has been modified"
    return ApiError(409, {"reason": "Conflict", "message": message, "details": {"kind": kind}})
