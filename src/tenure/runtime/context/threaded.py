"""The `ctx` of a plain `def`, which runs in a thread and whose calls block."""

import asyncio
import builtins
import contextvars
import sys
import threading
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import CancelledError
from datetime import datetime
from functools import partial, wraps
from types import FrameType
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, TypeVar, overload

from tenure.durations import Duration
from tenure.errors import LeadershipLost
from tenure.inprocess.term import Term, TermState
from tenure.kube.resources import Object
from tenure.runtime.cache.handle import Cache
from tenure.runtime.client.call import Call
from tenure.runtime.client.kube import Kube
from tenure.runtime.context.context import BaseContext, Context

P = ParamSpec("P")
T = TypeVar("T")

# The frame of the thread that waits for the running call, which is not on the call's own stack.
waiting_frame: contextvars.ContextVar[FrameType | None] = contextvars.ContextVar(
    "tenure_waiting_frame", default=None
)


class Bridge(Protocol):
    """An object that stands in a thread for another, which lives on an event loop."""

    def _wait_for(self, call: Callable[[Any], Coroutine[Any, Any, T]]) -> T: ...


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    """Make a method for a `Bridge` out of the async method of the object that it stands for."""

    @wraps(method)
    def call(self: Bridge, /, *args: P.args, **options: P.kwargs) -> T:
        __tracebackhide__ = True
        return self._wait_for(lambda target: method(target, *args, **options))

    return call


class _GivenUp(threading.Event):
    """Set on the event loop when a call is given up, which cancels what its thread waits for."""

    def __init__(self) -> None:
        super().__init__()
        self.tasks: set[asyncio.Task[Any]] = set()

    def set(self) -> None:
        super().set()
        for task in self.tasks:
            task.cancel()


class CallState(TermState):
    """A term as one call sees it: over when the term is, or when the call has been given up."""

    def __init__(self, whole: TermState) -> None:
        super().__init__("")
        self._whole = whole
        self.over = self._given_up = _GivenUp()

    async def run(self, request: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Do something for the call's thread, unless or until the call is given up."""
        if self.over.is_set():
            raise self.loss()
        task = asyncio.current_task()
        assert task
        self._given_up.tasks.add(task)
        try:
            return await request()
        finally:
            self._given_up.tasks.remove(task)

    def remaining(self) -> float:
        return 0.0 if self.over.is_set() else self._whole.remaining()

    def loss(self) -> LeadershipLost:
        if self._whole.remaining():
            return LeadershipLost("this call has timed out or was cancelled, and must stop")
        return self._whole.loss()


class _ToLoop:
    """Runs a thread's calls of `target` on the event loop, until the thread's call is given up."""

    def __init__(self, target: object, state: CallState | None) -> None:
        self._target, self._state, self._loop = target, state, asyncio.get_running_loop()

    def _wait_for(self, call: Callable[[Any], Coroutine[Any, Any, T]]) -> T:
        state, request = self._state, partial(call, self._target)
        if state and state.over.is_set():
            raise state.loss()
        waiting_frame.set(sys._getframe())  # noqa: SLF001
        try:
            job = state.run(request) if state else request()
            return asyncio.run_coroutine_threadsafe(job, self._loop).result()
        except CancelledError:
            if state and state.over.is_set():
                raise state.loss() from None
            raise LeadershipLost("the manager has stopped") from None


class SyncKube(_ToLoop):
    """`ctx.kube` of a plain function. It has the methods of `Kube`, and each of them blocks."""

    # `blocking` cannot carry overloads over, so these four repeat those of `Kube`.
    @overload
    def get(self, resource: Cache[T], name: str, namespace: str | None = None) -> T | None: ...
    @overload
    def get(
        self, resource: Cache[Any], name: str, namespace: str | None = None, *, subresource: str
    ) -> Object | None: ...
    @overload
    def get(
        self,
        resource: str,
        name: str,
        namespace: str | None = None,
        *,
        subresource: str | None = None,
    ) -> Object | None: ...
    def get(self, *args: Any, **options: Any) -> Any:
        return self._wait_for(lambda kube: kube.get(*args, **options))

    @overload
    def fresh(self, obj: object, cache: Cache[T]) -> T | None: ...
    @overload
    def fresh(self, obj: object, *, subresource: str | None = None) -> Object | None: ...
    def fresh(self, *args: Any, **options: Any) -> Any:
        return self._wait_for(lambda kube: kube.fresh(*args, **options))

    @overload
    def list(
        self,
        resource: Cache[T],
        namespace: str | None = None,
        *,
        labels: str = "",
        fields: str = "",
    ) -> builtins.list[T]: ...
    @overload
    def list(
        self, resource: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> builtins.list[Object]: ...
    def list(self, *args: Any, **options: Any) -> Any:
        return self._wait_for(lambda kube: kube.list(*args, **options))

    @overload
    def token(
        self, account: object, *, audiences: Sequence[str] = (), expires: Duration = "1h"
    ) -> str: ...
    @overload
    def token(
        self,
        account: object,
        *,
        audiences: Sequence[str] = (),
        expires: Duration = "1h",
        with_expiry: Literal[True],
    ) -> tuple[str, datetime]: ...
    def token(self, *args: Any, **options: Any) -> Any:
        return self._wait_for(lambda kube: kube.token(*args, **options))

    create, apply, replace = blocking(Kube.create), blocking(Kube.apply), blocking(Kube.replace)
    patch, set_status = blocking(Kube.patch), blocking(Kube.set_status)
    delete, evict, scale = blocking(Kube.delete), blocking(Kube.evict), blocking(Kube.scale)
    logs, exec, request = blocking(Kube.logs), blocking(Kube.exec), blocking(Kube.request)


class SyncContext(BaseContext, _ToLoop):
    """The `ctx` of a plain function, which runs in a thread. It offers all that `Context` does."""

    def __init__(self, call: Call, state: CallState | None) -> None:
        BaseContext.__init__(self, call)
        _ToLoop.__init__(self, context := Context(call), state)
        self.kube = SyncKube(context.kube, state)

    @property
    def term(self) -> Term:
        term = self._call.leading()
        assert self._state
        return Term(self._state, term.token, term.identity)

    def event(self, obj: object, reason: str, message: str, *, warning: bool = False) -> None:
        async def record(context: Context) -> None:
            context.event(obj, reason, message, warning=warning)

        self._wait_for(record)
