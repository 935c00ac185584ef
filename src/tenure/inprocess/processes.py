"""Knowing, and stopping, the processes that a piece of work has started (Linux).

Cancelling a task leaves its subprocess running. Python has no hook for a new process, so
`subprocess.Popen`, which asyncio uses too, is wrapped. A context variable says whose process it
is. Outside any work, the wrapper changes nothing.
"""

import asyncio
import os
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from tenure.errors import LeadershipLost
from tenure.inprocess import keeper
from tenure.kube.config import exec_plugin

# Where `env` is among the positional arguments of `Popen`.
ENV = 10

_groups: ContextVar[tuple["Processes", ...]] = ContextVar("tenure_processes", default=())
# In a pool's thread, `batches` are those that were open when its call was made.
_thread = threading.local()
_popen = subprocess.Popen.__init__


class _Shared:
    """What all the work in this process shares. The lock also guards every batch."""

    def __init__(self) -> None:
        self.lock = threading.Condition()
        # Many programs abort their clean-up at a second SIGTERM.
        self.signalled: set[keeper.Process] = set()
        self.kept: set[Batch] = set()
        self.keeper: subprocess.Popen[bytes] | None = None

    def keep(self, batch: "Batch") -> None:
        """Have the processes of `batch` killed if this one dies."""
        self.kept.add(batch)
        if self.keeper and self.keeper.poll() is None:
            self.order("add", batch.mark)
            return
        self.hang_up()
        argv, nowhere = [sys.executable, "-I", "-S", keeper.__file__], subprocess.DEVNULL
        child = subprocess.Popen.__new__(subprocess.Popen)
        _popen(child, argv, 0, None, subprocess.PIPE, nowhere, nowhere, start_new_session=True)
        self.keeper = child
        for each in self.kept:
            self.order("add", each.mark)
            for process in each.started:
                self.order("add", each.mark, *process)

    def drop(self, batch: "Batch") -> None:
        if batch in self.kept:
            self.kept.remove(batch)
            self.order("drop", batch.mark)

    def order(self, *words: object) -> None:
        if self.keeper and self.keeper.stdin:
            # The next process to start replaces a keeper that has died.
            with suppress(BrokenPipeError):
                self.keeper.stdin.write(" ".join(map(str, words)).encode() + b"\n")

    def hang_up(self) -> None:
        if self.keeper and self.keeper.stdin:
            self.keeper.stdin.close()


# The last is this process's. A forked child must not hide its parent's death from the keeper.
_shared = [_Shared()]


def _after_fork() -> None:
    _shared[-1].hang_up()
    _shared.append(_Shared())
    # It holds no term either, and its exit must not end its parent's processes.
    _groups.set(())
    _thread.batches = {}


os.register_at_fork(after_in_child=_after_fork)


class Batch:
    """The processes that some work has started since it was last stopped."""

    def __init__(self) -> None:
        self.mark = ""
        self.started: set[keeper.Process] = set()
        self.starting = 0
        self.closed = False

    def stop(self, patience: float, done: Future[None]) -> None:
        shared, kill_at = _shared[-1], time.monotonic() + patience
        with shared.lock:
            shared.lock.wait_for(lambda: not self.starting)
        found = keeper.find([self.mark], self.started)
        with shared.lock:
            untold = found - shared.signalled
            shared.signalled |= untold
        keeper.send(untold, signal.SIGTERM)
        keeper.sweep([self.mark], found, kill_at)
        with shared.lock:
            shared.signalled -= untold
            shared.drop(self)
        done.set_result(None)


class Processes:
    """The processes started between `enter` and `leave`, and their descendants."""

    def __init__(self) -> None:
        self.batch = Batch()

    def enter(self) -> None:
        _wrap_popen()
        _groups.set((*_groups.get(), self))

    def leave(self) -> None:
        _groups.set(tuple(group for group in _groups.get() if group is not self))

    def disown(self) -> None:
        """Let the processes outlive this one."""
        with _shared[-1].lock:
            _shared[-1].drop(self.batch)

    def stop(self, patience: float) -> Future[None] | None:
        """Send SIGTERM, and SIGKILL after `patience`. The result is ready once all have ended.

        A thread that is running now can start no more. A task can, in order to clean up.
        """
        with _shared[-1].lock:
            batch, self.batch = self.batch, Batch()
            batch.closed = True
        if not batch.mark:
            return None
        done: Future[None] = Future()
        threading.Thread(target=batch.stop, args=(patience, done), daemon=True).start()
        return done


def _batches() -> dict[Processes, Batch]:
    """Where a process that starts now belongs, from the outermost work to the innermost."""
    held: dict[Processes, Batch] = getattr(_thread, "batches", {})
    return held | {group: group.batch for group in _groups.get() if group not in held}


def in_this_work(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make the processes that `function` starts in another thread part of the caller's work."""
    batches = _batches()

    def run(*args: Any) -> Any:
        _thread.batches = batches
        try:
            return function(*args)
        finally:
            _thread.batches = {}

    return run


def _is_work() -> bool:
    # A credential plugin serves the whole process, whichever task happened to need it first.
    with suppress(RuntimeError):
        if asyncio.current_task() in exec_plugin.running:
            return False
    # The ids in another PID namespace's /proc would name the wrong processes.
    return bool(_batches()) and os.path.realpath("/proc/self") == f"/proc/{os.getpid()}"


@contextmanager
def _starting(options: dict[str, Any]) -> Iterator[Callable[[int], None]]:
    """Mark `options["env"]`. The block starts the process, and reports its id."""
    shared = _shared[-1]
    with shared.lock:
        batches = list(_batches().values())
        if any(batch.closed for batch in batches):
            raise LeadershipLost("this work has been stopped, and may start no more processes")
        for batch in batches:
            batch.mark = batch.mark or f"TENURE_WORK_{secrets.token_hex(8)}"
        shared.keep(batches[0])
        for batch in batches:
            batch.starting += 1

    def started(pid: int) -> None:
        if seen := keeper.look_up(pid):
            with shared.lock:
                shared.order("add", batches[0].mark, *seen[0])
                for batch in batches:
                    batch.started = keeper.living(batch.started) | {seen[0]}

    try:
        env = os.environ if options.get("env") is None else options["env"]
        options["env"] = {**env, **{batch.mark: "1" for batch in batches}}
        yield started
    finally:
        with shared.lock:
            for batch in batches:
                batch.starting -= 1
            shared.lock.notify_all()


@cache
def _wrap_popen() -> None:
    popen = subprocess.Popen.__init__

    @wraps(popen)
    def start(self: subprocess.Popen[Any], *args: Any, **options: Any) -> None:
        if not _is_work():
            popen(self, *args, **options)
            return
        names = ("env", "universal_newlines", "startupinfo", "creationflags", "restore_signals")
        options |= zip((*names, "start_new_session", "pass_fds"), args[ENV:], strict=False)
        with _starting(options) as started:
            popen(self, *args[:ENV], **options)
            started(self.pid)

    subprocess.Popen.__init__ = start  # type: ignore[method-assign]


def wrap_loop(loop: asyncio.AbstractEventLoop) -> None:
    """Cover a loop that starts processes without `Popen`, as uvloop does."""

    def wrap(spawn: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        async def start(*args: Any, **options: Any) -> Any:
            if not _is_work():
                return await spawn(*args, **options)
            with _starting(options) as started:
                transport, protocol = await spawn(*args, **options)
                started(transport.get_pid())
            return transport, protocol

        return start

    if not isinstance(loop, asyncio.BaseEventLoop):
        vars(loop).update(
            subprocess_exec=wrap(loop.subprocess_exec), subprocess_shell=wrap(loop.subprocess_shell)
        )
