"""Running a plain `def` in a thread, with a `ctx` whose calls block."""

import asyncio
import contextvars
import inspect
import logging
import sys
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import CancelledError, ThreadPoolExecutor
from datetime import datetime
from functools import partial, wraps
from types import FrameType
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from tenure.durations import Duration
from tenure.errors import LeadershipLost, TenureError
from tenure.inprocess.term import Term, TermState
from tenure.runtime.client.kube import Kube
from tenure.runtime.context.context import Context
from tenure.runtime.replica.hooks import name_of

P = ParamSpec("P")
T = TypeVar("T")

# Threads start only as they are needed. The workers limit how many run, and the room beyond that
# is for threads that have timed out and not yet ended.
_threads = ThreadPoolExecutor(4096, "tenure-reconciler")
# The frame of the thread that waits for the running call, which is not on the call's own stack.
waiting_frame: contextvars.ContextVar[FrameType | None] = contextvars.ContextVar(
    "tenure_waiting_frame", default=None
)


class Bridge(Protocol):
    """An object that stands in a thread for `_target`, which lives on an event loop."""

    _target: Any

    def _wait_for(self, call: Coroutine[Any, Any, T]) -> T: ...


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    """Make a method for a `Bridge` out of the async method of its target."""

    @wraps(method)
    def call(self: Bridge, /, *args: P.args, **options: P.kwargs) -> T:
        __tracebackhide__ = True
        return self._wait_for(method(self._target, *args, **options))

    return call


class _CallState(TermState):
    """A term as one call sees it: over when the term is, or when the call has been given up."""

    def __init__(self, whole: TermState) -> None:
        super().__init__("")
        self._whole = whole

    def remaining(self) -> float:
        return 0.0 if self.over.is_set() else self._whole.remaining()

    def loss(self) -> LeadershipLost:
        if self._whole.remaining():
            return LeadershipLost("this call has timed out or was cancelled, and must stop")
        return self._whole.loss()


class SyncKube:
    """`ctx.kube` of a plain function. It has the methods of `Kube`, and each of them blocks."""

    def __init__(self, kube: Kube, state: _CallState | None) -> None:
        self._target, self._state, self._loop = kube, state, asyncio.get_running_loop()

    def _wait_for(self, call: Coroutine[Any, Any, T]) -> T:
        if self._state and self._state.over.is_set():
            call.close()
            raise self._state.loss()
        waiting_frame.set(sys._getframe())
        try:
            return asyncio.run_coroutine_threadsafe(call, self._loop).result()
        except CancelledError:
            raise LeadershipLost("the manager has stopped") from None

    get, fresh, list = blocking(Kube.get), blocking(Kube.fresh), blocking(Kube.list)
    create, apply, replace = blocking(Kube.create), blocking(Kube.apply), blocking(Kube.replace)
    patch, set_status = blocking(Kube.patch), blocking(Kube.set_status)
    delete, evict, scale = blocking(Kube.delete), blocking(Kube.evict), blocking(Kube.scale)
    logs, exec, token = blocking(Kube.logs), blocking(Kube.exec), blocking(Kube.token)
    request = blocking(Kube.request)


class SyncContext:
    """The `ctx` of a plain function, which runs in a thread. It offers all that `Context` does."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._state = _CallState(context._term._term_state) if context._term else None
        self.kube = SyncKube(context.kube, self._state)

    @property
    def term(self) -> Term:
        term = self._context.term
        assert self._state
        return Term(self._state, term.token, term.identity)

    @property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        return self._context.log

    @property
    def lock(self) -> str:
        return self._context.lock

    @property
    def slot(self) -> datetime:
        return self._context.slot

    def requeue(self, after: Duration = 0) -> None:
        self._context.requeue(after)

    def event(self, obj: object, reason: str, message: str, *, warning: bool = False) -> None:
        async def record() -> None:
            self._context.event(obj, reason, message, warning=warning)

        self.kube._wait_for(record())


def as_async(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """Return an `async def` as it is, and wrap a plain function so that it runs in a thread."""
    if not callable(function):
        raise TenureError(f"{function!r} is not a function; give a def or an async def")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TenureError(f"{name_of(function)} would never run, since it yields; remove the yield")
    if any(map(inspect.iscoroutinefunction, (function, type(function).__call__))):
        return function

    def call(*args: object) -> object:
        try:
            result = function(*args)
        except StopIteration as error:
            # A future cannot carry this error, so the caller would wait for ever.
            raise RuntimeError(f"{name_of(function)} raised StopIteration") from error
        if inspect.iscoroutine(result):
            result.close()
            raise TenureError(
                f"{name_of(function)} returned a coroutine, which nothing would await; make it an "
                "async def"
            )
        return result

    @wraps(function)
    async def in_thread(*args: object) -> object:
        given = [SyncContext(each) if isinstance(each, Context) else each for each in args]
        run = partial(contextvars.copy_context().run, call, *given)
        try:
            return await asyncio.get_running_loop().run_in_executor(_threads, run)
        finally:
            for each in given:
                if isinstance(each, SyncContext) and each._state:
                    each._state.over.set()

    return in_thread
