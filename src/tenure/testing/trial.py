"""`Trial`: the real manager in a test's own process, on a real sandbox."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import closing
from math import inf
from typing import Any, Self, TypeVar, cast

import yaml

from tenure import Cache, TenureError
from tenure.durations import Duration, seconds
from tenure.kube.errors import ApiError
from tenure.kube.objects import key_of, without_nulls
from tenure.kube.resources import Object
from tenure.runtime.probe import T, blocking
from tenure.runtime.types.convert import to_plain, to_type
from tenure.testing import cluster
from tenure.testing.namespace import eventually
from tenure.testing.observer import STOP_LIMIT
from tenure.testing.outside import Fake, StandIn
from tenure.testing.session import Cluster, Session, Source
from tenure.testing.writes import Write

R = TypeVar("R")
# A test's own write is not conditional on the version that it read, which the operator changes.
AS_READ = (
    "uid",
    "resourceVersion",
    "finalizers",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
)


class AsyncTrial:
    """What `async with Trial(...)` gives. The manager runs on the test's own event loop."""

    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def namespace(self) -> str:
        return self._session.namespace.name

    @property
    def writes(self) -> list[Write]:
        """The operator's writes so far, with `verb`, `resource`, `name`, `body` and `changed`."""
        return list(self._session.faults.writes)

    @property
    def events(self) -> list[Object]:
        """The Events that the operator has posted."""
        return list(self._session.faults.events)

    def outside(self, fake: R) -> R:
        """Return a stand-in for `fake`, for the operator to call in place of the real service.

        A call that changes the fake's public attributes counts as a write.
        """
        self._session.fakes.append(watched := Fake(fake, self._session.faults))
        return cast(R, StandIn(watched, fake))

    async def apply(self, obj: object) -> Object:
        """Apply an object, or its YAML, in the trial's namespace."""
        plain, kube = self._placed(obj), self._session.namespace.kube
        if "uid" in (metadata := plain["metadata"]):
            plain["metadata"] = {key: metadata[key] for key in metadata if key not in AS_READ}
        plain = plain if isinstance(obj, dict | str) else without_nulls(plain)
        await self._step(plain)
        return await self._write(plain, lambda: kube.apply(plain))

    async def patch(self, obj: object, patch: object, *, subresource: str | None = None) -> Object:
        plain, kube = self._placed(obj), self._session.namespace.kube
        await self._step(None)
        return await self._write(plain, lambda: kube.patch(plain, patch, subresource=subresource))

    async def delete(self, obj: object) -> None:
        """Ask for the deletion. `settle` waits for finalizers and for the garbage collector."""
        plain = self._placed(obj)
        plain["metadata"].pop("uid", None)
        await self._step(None)
        self._deleting(plain)
        await self._session.namespace.kube.delete(plain)

    async def get(self, resource: str | Cache[T], name: str) -> T | None:
        """Read an object from the API server. Given a typed cache, it has that type."""
        await self._look()
        found = await self._session.namespace.kube.get(_name_of(resource), name)
        return cast(T, _shaped(resource, found)) if found else None

    async def list(self, resource: str | Cache[T], *, labels: str = "") -> list[T]:
        await self._look()
        found = await self._session.namespace.kube.list(
            _name_of(resource), self.namespace, labels=labels
        )
        return [_shaped(resource, each) for each in found]

    async def settle(self, timeout: Duration | None = "30s") -> None:
        """Wait until nothing is queued, running or on its way, or fail and say why."""
        __tracebackhide__ = True
        await self._settle(inf if timeout is None else seconds(timeout, "timeout"))

    async def fire(self, what: object = None) -> None:
        """Bring forward every requeue, one object's, or the next slot of a schedule's function."""
        await self._look()
        await self._step(None)
        if callable(what) or (isinstance(what, str) and ":" not in what):
            self._session.replica.fire(what)
        else:
            self._session.fire_requeues(key_of(self._placed(what)) if what else None)

    async def mark_ready(self, resource: str, name: str) -> None:
        """Make a Pod, or a workload's pods, ready where no node runs. A Job completes."""
        kube = self._session.namespace.kube
        await self._look()
        await self._step(None)

        async def ready() -> bool:
            if not (workload := await kube.get(resource, name)):
                raise TenureError(f"there is no {name} among the {resource}; call settle() first")
            return await cluster.make_ready(kube, workload)

        await eventually(ready, f"{name} to become ready")

    async def restart(self) -> None:
        """Replace the manager, as a failover does. What it was doing is cancelled."""
        await self._session.restart()

    def _placed(self, obj: object) -> Object:
        try:
            plain = to_plain(yaml.safe_load(obj) if isinstance(obj, str) else obj)
        except yaml.YAMLError as error:
            raise TenureError(f"this is not one YAML document: {error}") from None
        if not isinstance(plain, dict) or not isinstance(plain.get("metadata"), dict):
            raise TenureError("give an object with apiVersion, kind and metadata, or its YAML")
        plain["metadata"]["namespace"] = self.namespace
        return plain

    async def _write(self, obj: Object, send: Callable[[], Awaitable[Object]]) -> Object:
        while True:
            try:
                before = await self._session.namespace.kube.fresh(obj)
                self._session.faults.saw(answer := await send(), before)
                return answer
            except ApiError:
                if time.monotonic() > self._session.namespace.crds_settled_at:
                    raise
            await asyncio.sleep(0.05)

    # `explore` overrides the rest.

    async def _settle(self, timeout: float) -> None:
        __tracebackhide__ = True
        await self._session.settle(timeout)

    async def _step(self, applied: Object | None) -> None:
        """Called before each thing that the test does to the cluster."""

    async def _look(self) -> None:
        """Called before the test relies on what the manager has done."""

    def _deleting(self, obj: Object) -> None:
        """Called with each object that the test deletes."""


class TrialThread:
    """An event loop in a thread, on which a trial runs while the test's own calls block."""

    def __init__(self) -> None:
        started, self._closing = threading.Event(), asyncio.Event()

        async def serve() -> None:
            self._loop = asyncio.get_running_loop()
            started.set()
            await self._closing.wait()

        self._thread = threading.Thread(
            target=asyncio.run, args=[serve()], name="tenure-trial", daemon=True
        )
        self._thread.start()
        started.wait()

    def wait_for(self, call: Coroutine[Any, Any, R]) -> R:
        __tracebackhide__ = True
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        # A reconciler's thread that never ends keeps the loop from closing.
        self._thread.join(STOP_LIMIT)


class Trial:
    """Runs a manager, or one that a function builds anew for each start, in a namespace of its own.

    With `restricted`, the manager has only the rights that its manifests grant. In a `with` block,
    it runs in a thread, and the methods block. `async with` gives an `AsyncTrial`.
    """

    def __init__(self, manager: Source, sandbox: Cluster, *, restricted: bool = False) -> None:
        self._session = Session(manager, sandbox, restricted=restricted)
        self._target = AsyncTrial(self._session)
        self._thread: TrialThread | None = None

    async def __aenter__(self) -> AsyncTrial:
        await self._session.open()
        return self._target

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    def __enter__(self) -> Self:
        __tracebackhide__ = True
        thread = TrialThread()
        try:
            thread.wait_for(self._session.open())
        except BaseException:
            thread.close()
            raise
        self._thread = thread
        return self

    def __exit__(self, *_: object) -> None:
        assert self._thread
        with closing(self._thread) as thread:
            self._thread = None
            thread.wait_for(self._session.close())

    def _wait_for(self, call: Callable[[Any], Coroutine[Any, Any, R]]) -> R:
        __tracebackhide__ = True
        if not self._thread:
            raise TenureError("this trial is not running; use it inside `with Trial(...) as trial`")
        return self._thread.wait_for(call(self._target))

    @property
    def namespace(self) -> str:
        return self._target.namespace

    @property
    def writes(self) -> list[Write]:
        return self._target.writes

    @property
    def events(self) -> list[Object]:
        return self._target.events

    def outside(self, fake: R) -> R:
        return self._target.outside(fake)

    def get(self, resource: str | Cache[T], name: str) -> T | None:
        return self._wait_for(lambda _: self._target.get(resource, name))

    def list(self, resource: str | Cache[T], *, labels: str = "") -> list[T]:
        return self._wait_for(lambda _: self._target.list(resource, labels=labels))

    apply, patch = blocking(AsyncTrial.apply), blocking(AsyncTrial.patch)
    delete, settle = blocking(AsyncTrial.delete), blocking(AsyncTrial.settle)
    fire, mark_ready = blocking(AsyncTrial.fire), blocking(AsyncTrial.mark_ready)
    restart = blocking(AsyncTrial.restart)


def _name_of(resource: str | Cache[Any]) -> str:
    return resource if isinstance(resource, str) else resource.spec.resource


def _shaped(resource: str | Cache[Any], obj: Object) -> Any:
    kind = resource.spec.type if isinstance(resource, Cache) else None
    return to_type(obj, kind) if kind else obj
