"""`Trial`: the real manager in a test's own process, on a real sandbox."""

import asyncio
import builtins
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import closing
from functools import partial
from math import inf
from typing import Any, Self, TypeVar, cast

import yaml

from tenure import Cache, TenureError
from tenure.durations import Duration, seconds
from tenure.kube.errors import ApiError
from tenure.kube.objects import key_of
from tenure.kube.resources import CRDS, Object
from tenure.runtime.probe import T, blocking
from tenure.runtime.types.convert import to_type, to_written
from tenure.testing import cluster
from tenure.testing.namespace import eventually, namespace_called
from tenure.testing.observer import STOP_LIMIT
from tenure.testing.outside import Fake, StandIn
from tenure.testing.scope import is_namespace
from tenure.testing.session import Cluster, Session, Source
from tenure.testing.setting import Crds, Flags, Setting
from tenure.testing.stand_in import report_ready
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
        """The trial's own namespace, in which its objects are by default."""
        return self._session.namespace.name

    @property
    def writes(self) -> builtins.list[Write]:
        """The operator's writes so far, with `verb`, `resource`, `name`, `body` and `changed`."""
        return list(self._session.faults.writes)

    @property
    def events(self) -> builtins.list[Object]:
        """The Events that the operator has posted."""
        return list(self._session.faults.events)

    def outside(self, fake: R) -> R:
        """Return a stand-in for `fake`, for the operator to call in place of the real service.

        A call that changes the fake's public attributes counts as a write.
        """
        self._session.fakes.append(watched := Fake(fake, self._session.faults))
        return cast(R, StandIn(watched, fake))

    async def add_namespace(self, name: str, labels: Mapping[str, str] | None = None) -> str:
        """Make a further namespace, and return its full name, which no other trial has."""
        home, name = self._session.namespace, f"{self.namespace}-{name}"
        await self._step(None)
        home.scope.add_namespace(name, existed=False)
        await home.kube.apply(namespace_called(name, labels=dict(labels or {})))
        await home.extend_webhooks()
        return name

    async def apply(self, obj: object) -> Object:
        """Apply an object, or its YAML. Unless it names a namespace of the trial's, it is moved."""
        plain, home = self._placed(obj), self._session.namespace
        if "uid" in (metadata := plain["metadata"]):
            plain["metadata"] = {key: metadata[key] for key in metadata if key not in AS_READ}
        self._session.faults.require_own(await home.kube.fresh(plain) if home.is_borrowed else None)
        await self._step(plain)
        stored = await self._write(plain, lambda: home.kube.apply(plain))
        if is_namespace(stored):
            home.scope.add_namespace(stored["metadata"]["name"], existed=True)
            await home.extend_webhooks()
        elif stored["kind"] == CRDS.kind:
            await eventually(partial(home.serves, stored), "the CRD to be served")
        return stored

    async def patch(self, obj: object, patch: object, *, subresource: str | None = None) -> Object:
        """Send a merge patch, or a JSON patch for a list, as an administrator."""
        plain, kube = self._placed(obj), self._session.namespace.kube
        await self._step(None)
        return await self._write(plain, lambda: kube.patch(plain, patch, subresource=subresource))

    async def delete(self, obj: object) -> None:
        """Ask for the deletion. `settle` waits for finalizers and for the garbage collector."""
        plain = self._placed(obj)
        plain["metadata"].pop("uid", None)
        faults, kube = self._session.faults, self._session.namespace.kube
        faults.require_own(before := await kube.fresh(plain))
        await self._step(None)
        self._deleting(plain)
        if before and is_namespace(before):
            # `settle` waits only for the objects that it knows of.
            faults.saw(before, before)
        await kube.delete(plain)

    async def get(
        self, resource: str | Cache[T], name: str, namespace: str | None = None
    ) -> T | None:
        """Read an object from the API server. Given a typed cache, it has that type."""
        await self._look()
        found = await self._session.namespace.kube.get(_name_of(resource), name, namespace)
        return cast(T, _shaped(resource, found)) if found else None

    async def list(
        self, resource: str | Cache[T], namespace: str | None = None, *, labels: str = ""
    ) -> builtins.list[T]:
        """List the trial's objects of a resource, from the API server."""
        await self._look()
        home = self._session.namespace
        found = await home.kube.list(_name_of(resource), namespace or home.name, labels=labels)
        return [_shaped(resource, each) for each in found if namespace or home.scope.holds(each)]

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

    async def mark_ready(self, resource: str, name: str, namespace: str | None = None) -> None:
        """Make a Pod, or a workload's pods, ready where no node runs. A Job completes."""
        kube = self._session.namespace.kube
        await self._look()
        await self._step(None)

        async def ready() -> bool:
            if not (workload := await kube.get(resource, name, namespace)):
                raise TenureError(f"there is no {name} among the {resource}; call settle() first")
            is_ready = await cluster.make_ready(kube, workload)
            if not (is_ready or self._session.has_controllers):
                await report_ready(kube, workload)
            return is_ready

        await eventually(ready, f"{name} to become ready")

    async def restart(self) -> None:
        """Replace the manager, as a failover does. What it was doing is cancelled."""
        await self._session.restart()

    def _placed(self, obj: object) -> Object:
        try:
            plain = to_written(yaml.safe_load(obj) if isinstance(obj, str) else obj)
        except yaml.YAMLError as error:
            raise TenureError(f"this is not one YAML document: {error}") from None
        if not isinstance(plain, dict) or not isinstance(plain.get("metadata"), dict):
            raise TenureError("give an object with apiVersion, kind and metadata, or its YAML")
        named, session = plain["metadata"].get("namespace"), self._session
        written = (each["metadata"] for each in session.faults.objects.values())
        place = {"namespace": named, "name": plain["metadata"].get("name")}
        if not named or not (
            named in session.namespace.scope.namespaces
            or any(place.items() <= each.items() for each in written)
        ):
            plain["metadata"]["namespace"] = self.namespace
        return plain

    async def _write(self, obj: Object, send: Callable[[], Awaitable[Object]]) -> Object:
        while True:
            try:
                before = await self._session.namespace.kube.fresh(obj)
                with self._session.namespace.scope.writing():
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

    With `restricted`, the manager has only the rights that its manifests grant. `flags` are the
    manager's own, as on its command line. `crds` are other projects' CRDs, or files or folders with
    them. In a `with` block, the manager runs in a thread, and the trial has the methods of
    `AsyncTrial`, which block. `async with` gives an `AsyncTrial`.

    ```python
    with Trial(manager, tenure_sandbox, restricted=True) as trial:
        trial.apply(database)
        trial.settle()
        assert trial.get("secrets", "orders")
    ```
    """

    def __init__(
        self,
        manager: Source,
        sandbox: Cluster,
        *,
        restricted: bool = False,
        flags: Flags = (),
        crds: Crds = (),
    ) -> None:
        self._session = Session(manager, sandbox, Setting.of(restricted, flags, crds))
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
    def writes(self) -> builtins.list[Write]:
        return self._target.writes

    @property
    def events(self) -> builtins.list[Object]:
        return self._target.events

    def outside(self, fake: R) -> R:
        return self._target.outside(fake)

    def get(self, resource: str | Cache[T], name: str, namespace: str | None = None) -> T | None:
        return self._wait_for(lambda _: self._target.get(resource, name, namespace))

    def list(
        self, resource: str | Cache[T], namespace: str | None = None, *, labels: str = ""
    ) -> builtins.list[T]:
        return self._wait_for(lambda _: self._target.list(resource, namespace, labels=labels))

    apply, patch = blocking(AsyncTrial.apply), blocking(AsyncTrial.patch)
    delete, settle = blocking(AsyncTrial.delete), blocking(AsyncTrial.settle)
    fire, mark_ready = blocking(AsyncTrial.fire), blocking(AsyncTrial.mark_ready)
    restart, add_namespace = blocking(AsyncTrial.restart), blocking(AsyncTrial.add_namespace)


def _name_of(resource: str | Cache[Any]) -> str:
    return resource if isinstance(resource, str) else resource.spec.resource


def _shaped(resource: str | Cache[Any], obj: Object) -> Any:
    kind = resource.spec.type if isinstance(resource, Cache) else None
    return to_type(obj, kind) if kind else obj
