"""Calling a user's function with its `ctx`, be it an `async def` or a plain `def`."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import inf
from typing import Any

from tenure.errors import TenureError
from tenure.runtime.client.call import Call
from tenure.runtime.context.context import Context
from tenure.runtime.context.threaded import CallState, SyncContext
from tenure.runtime.spec.declarations import Function, name_of

# Threads start only as they are needed. The workers limit how many run, and the room beyond that
# is for threads that have timed out and not yet ended.
_threads = ThreadPoolExecutor(4096, "tenure-reconciler")


def accepts(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind(*range(count))
    except TypeError:
        return False
    return True


def checked(function: Callable[..., Any], *parameters: str) -> Function:
    """Return `function` as the runtime calls it, once it is known to take these parameters."""
    if not callable(function):
        raise TenureError(f"{function!r} is not a function; give a def or an async def")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TenureError(f"{name_of(function)} would never run, since it yields; remove the yield")
    if not accepts(function, len(parameters)):
        raise TenureError(f"{name_of(function)} must take ({', '.join(parameters)})")
    contexts = parameters.count("ctx")

    async def on_loop(call: Call, *args: object) -> object:
        try:
            return await function(*args, *[Context(call)] * contexts)
        except SystemExit as error:
            raise exited(function, error) from error

    async def in_thread(call: Call, *args: object) -> object:
        state = CallState(call.term.state) if call.term else None
        given = *args, *[SyncContext(call, state)] * contexts
        run = partial(contextvars.copy_context().run, _call_plain, function, *given)
        try:
            return await asyncio.get_running_loop().run_in_executor(_threads, run)
        finally:
            if state:
                state.over.set()

    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    (chosen := on_loop if is_async else in_thread).__name__ = name_of(function)
    return chosen


def exited(function: object, error: SystemExit) -> RuntimeError:
    """The failure that stands for `sys.exit()`, which would end one replica after another."""
    return RuntimeError(f"{name_of(function)} called sys.exit({error.code!r})")


def _call_plain(function: Callable[..., Any], *args: object) -> object:
    try:
        result = function(*args)
    except StopIteration as error:
        # A future cannot carry this error, so the caller would wait for ever.
        raise RuntimeError(f"{name_of(function)} raised StopIteration") from error
    except SystemExit as error:
        raise exited(function, error) from error
    if inspect.iscoroutine(result):
        result.close()
        raise TenureError(
            f"{name_of(function)} returned a coroutine, which nothing would await; make it an "
            "async def"
        )
    return result


async def within(timeout: float, call: Awaitable[object]) -> None:
    """Wait for a user's function, and cancel it after `timeout` seconds."""
    if timeout == inf:
        await call
        return
    try:
        async with asyncio.timeout(timeout) as limit:
            await call
    except TimeoutError:
        if not limit.expired():
            raise
        raise TenureError(f"it timed out after {timeout:g}s") from None
