"""Counting the threads that a piece of asyncio work has started, and stopping its processes.

Cancelling `asyncio.to_thread` abandons its thread, which runs on. asyncio has no hook for that, so
the loop's `run_in_executor` is wrapped. Every call still goes to the executor that it would have
gone to. A context variable says whose call it is, so tasks that the work spawns are included.
"""

import asyncio
import concurrent.futures
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

from tenure.inprocess.processes import Processes, in_this_work, wrap_loop

_groups: ContextVar[tuple["Threads", ...]] = ContextVar("tenure_threads", default=())
# From Python 3.14. It is a thread pool, but it pickles its function, which so cannot be wrapped.
_INTERPRETER_POOL = getattr(concurrent.futures, "InterpreterPoolExecutor", ())


class _Call(Future[None]):
    """A function given to a thread pool, or a stop of processes. Once done, nothing of it runs."""

    thread: int | None = None


class Threads:
    """The calls to thread pools made between `enter` and `leave`. Any thread may ask about them.

    The processes started meanwhile count from when they are told to `stop`. Until then, nothing
    waits for one, since it may be a daemon.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: set[_Call] = set()
        self._waiters: list[Future[None]] = []
        self.processes = Processes()

    def __len__(self) -> int:
        return len(self._calls)

    def enter(self) -> None:
        """Count the calls of the current task, and of the tasks that it spawns from now on."""
        loop = asyncio.get_running_loop()
        if "_tenure_counts_threads" not in vars(loop):
            vars(loop).update(_tenure_counts_threads=True, run_in_executor=_counting(loop))
            wrap_loop(loop)
        _groups.set((*_groups.get(), self))
        self.processes.enter()

    def leave(self) -> None:
        _groups.set(tuple(group for group in _groups.get() if group is not self))
        self.processes.leave()

    def stop(self, allowance: float = 3.0) -> None:
        """End the processes, for work that has `allowance` seconds in all to stop."""
        # A manager stops its reconciles and then its tasks, and both must fit.
        if stopped := self.processes.stop(allowance / 3):
            self._add(call := _Call())
            stopped.add_done_callback(lambda _: call.set_result(None))

    def idents(self) -> list[int]:
        """The threads that are running a call now."""
        with self._lock:
            return [call.thread for call in self._calls if call.thread]

    def ended(self) -> Future[None]:
        """The result is ready once no call is running or waiting for a thread."""
        waiter: Future[None] = Future()
        waiter.set_running_or_notify_cancel()
        with self._lock:
            if self._calls:
                self._waiters.append(waiter)
            else:
                waiter.set_result(None)
        return waiter

    def _add(self, call: _Call) -> None:
        with self._lock:
            self._calls.add(call)
        call.add_done_callback(lambda _: self._remove(call))

    def _remove(self, call: _Call) -> None:
        with self._lock:
            self._calls.remove(call)
            if self._calls:
                return
            waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            waiter.set_result(None)


def _counting(loop: asyncio.AbstractEventLoop) -> Callable[..., asyncio.Future[Any]]:
    submit = loop.run_in_executor

    def run_in_executor(
        executor: Executor | None, func: Callable[..., Any], *args: Any
    ) -> asyncio.Future[Any]:
        groups = _groups.get()
        if not groups or not _is_thread_pool(executor) or _is_look_up(loop, func):
            return submit(executor, func, *args)
        call, func = _Call(), in_this_work(func)

        def run() -> Any:
            if not call.set_running_or_notify_cancel():
                return None
            call.thread = threading.get_ident()
            try:
                return func(*args)
            finally:
                call.set_result(None)

        result: asyncio.Future[Any] = asyncio.ensure_future(submit(executor, run))
        for group in groups:
            group._add(call)
        # This only takes effect on a call that has not started, and keeps it from starting.
        result.add_done_callback(lambda _: call.cancel())
        return result

    return run_in_executor


def _is_thread_pool(executor: Executor | None) -> bool:
    return executor is None or (
        isinstance(executor, ThreadPoolExecutor) and not isinstance(executor, _INTERPRETER_POOL)
    )


def _is_look_up(loop: asyncio.AbstractEventLoop, func: Callable[..., Any]) -> bool:
    """A DNS look-up changes nothing, and can hang for long in the outage that ends a term."""
    # In debug mode, the loop resolves names through a method of its own.
    own = getattr(func, "__self__", None) is loop
    return own or func in (socket.getaddrinfo, socket.getnameinfo)
