"""The supervisor's end of the watchdog. Each covers for the other being killed or stopped."""

import asyncio
import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tenure.election import clock
from tenure.errors import TenureError
from tenure.kube.config import exec_plugin
from tenure.log import log
from tenure.supervise import tree

SWEEP_INTERVAL, REAP_INTERVAL = 0.005, 0.1
# How far behind its time the watchdog may be before the supervisor does the killing itself.
WATCHDOG_SLACK = 0.1

# Called with the exit status, and whether the term's end caused the exit, once nothing is left.
OnExit = Callable[[int, bool], None]


def check_command(argv: Sequence[str]) -> None:
    if sys.platform != "linux":
        raise TenureError("supervising a command needs Linux; elsewhere, use tenure.lead()")
    if os.path.realpath("/proc/self") != f"/proc/{os.getpid()}":
        raise TenureError("/proc does not show this process; mount this PID namespace's own /proc")
    if not (path := shutil.which(argv[0])):
        raise TenureError(
            f"cannot run {argv[0]!r}: not found or not executable; check its path and permissions"
        )
    # A program may be executable without being readable.
    with contextlib.suppress(OSError), open(path, "rb") as program:
        line = program.readline(256)
        if script := re.match(rb"#![ \t]*([^ \t\n]+)", line):
            if not os.access(script[1], os.X_OK):
                raise TenureError(
                    f"cannot run {argv[0]!r}: there is no interpreter {os.fsdecode(script[1])!r}; "
                    "correct its first line, and save it with Unix line endings"
                )
        elif b"\0" not in line and not line.startswith(b"\x7fELF"):
            raise TenureError(f"cannot run {argv[0]!r}: start it with a line such as #!/bin/sh")


class Command:
    """A supervised command. It sends orders to the watchdog, and kills if the watchdog fails."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], on_exit: OnExit) -> None:
        self.running = False
        # A child of this process that is no part of the command.
        self.spared = 0
        self._argv = argv
        self._env = tree.original_environment() | dict(env)
        self._on_exit = on_exit
        self._loop = asyncio.get_running_loop()
        # Fails when a timer or a handler does, after which the command might never be ended.
        self.broken: asyncio.Future[None] = self._loop.create_future()
        self._timer: asyncio.TimerHandle | None = None
        self._reaper: asyncio.TimerHandle | None = None
        self._ready = asyncio.Event()
        self._channel: socket.socket | None = None
        self._pid = 0
        self._expired = False
        tree.adopt_orphans()
        self._loop.add_signal_handler(signal.SIGCHLD, self._guard, self._child_changed)
        # Started ahead of any term, so that a takeover costs one fork.
        self._spawn_watchdog()

    async def ready(self) -> None:
        try:
            async with asyncio.timeout(30):
                await self._ready.wait()
        except TimeoutError:
            raise TenureError(f"the watchdog did not start; check {sys.executable}") from None

    def start(self, token: int, term_at: float, kill_at: float) -> None:
        """Run the command. It gets SIGTERM at `term_at`, and its tree SIGKILL at `kill_at`."""
        if not self._channel:
            self._spawn_watchdog()
        self.running, self._expired = True, False
        self._order(f"start {token} {term_at} {kill_at}")
        self._back_up(kill_at)

    def set_times(self, term_at: float, kill_at: float) -> None:
        if self.running:
            self._order(f"times {term_at} {kill_at}")
            self._back_up(kill_at)

    def signal(self, number: int) -> None:
        self._order(f"signal {number:d}")

    def close(self) -> None:
        self._loop.remove_signal_handler(signal.SIGCHLD)
        if self._reaper:
            self._reaper.cancel()
        self._hang_up()
        if self._pid:
            os.kill(self._pid, signal.SIGCONT)
            os.waitpid(self._pid, 0)

    def _guard(self, callback: Callable[[], None]) -> None:
        """The event loop would only log a callback's exception, and leave the replica waiting."""
        try:
            callback()
        except Exception as error:
            if not self.broken.done():
                self.broken.set_exception(error)

    def _spawn_watchdog(self) -> None:
        self._channel, theirs = socket.socketpair()
        script = str(Path(__file__).with_name("watchdog.py"))
        argv = [sys.executable, "-I", "-S", script, str(theirs.fileno()), *self._argv]
        with theirs:
            theirs.set_inheritable(True)
            # In a session of its own, the watchdog gets neither Ctrl-Z nor our group's signals.
            # os.posix_spawn cannot start a session on conda-forge's builds of Python.
            child = subprocess.Popen(argv, env=self._env, close_fds=False, start_new_session=True)
        # With a return code, Popen leaves the reaping to us.
        self._pid, child.returncode = child.pid, 0
        self._channel.setblocking(False)
        self._loop.add_reader(self._channel, self._guard, self._take_reports)

    def _order(self, line: str) -> None:
        if self._channel:
            # A watchdog that is dead or deaf is dealt with by SIGCHLD and by `_back_up`.
            with contextlib.suppress(OSError):
                self._channel.send(f"{line}\n".encode())

    def _take_reports(self) -> None:
        assert self._channel
        data = b""
        with contextlib.suppress(ConnectionError):
            data = self._channel.recv(4096)
        if not data:
            self._loop.remove_reader(self._channel)
        for line in data.splitlines():
            match line.decode().split():
                case ["ready"]:
                    self._ready.set()
                case ["failed", errno]:
                    log.error("cannot run %r: %s", self._argv[0], os.strerror(int(errno)))
                case ["exited", status, expired]:
                    self._exited(int(status), expired == "1")

    def _back_up(self, kill_at: float) -> None:
        if self._timer:
            self._timer.cancel()
        delay = max(kill_at - clock.now(), 0) + WATCHDOG_SLACK
        self._timer = self._loop.call_later(delay, self._guard, self._overdue)

    def _overdue(self) -> None:
        self._expired = True
        tree.kill_descendants(self.spared)

    def _child_changed(self) -> None:
        statuses = self._reap()
        if self._pid in statuses:
            log.error("the watchdog ended with status %d", statuses[self._pid])
            self._pid = 0
            self._hang_up()
            if self.running:
                self._sweep()
        elif self._pid:
            # SIGCHLD also comes when the watchdog is stopped. A running watchdog ignores SIGCONT.
            os.kill(self._pid, signal.SIGCONT)

    def _reap(self) -> dict[int, int]:
        """As PID 1 we also inherit strangers' orphans, which only need reaping."""
        if self._reaper:
            self._reaper.cancel()
        # asyncio reports a credential plugin as failed if we reap it, so wait for the plugin to
        # end. A dead watchdog cannot wait, because the command then has nobody to kill it.
        if exec_plugin.running and not (self._pid and tree.is_dead(self._pid)):
            self._reaper = self._loop.call_later(REAP_INTERVAL, self._guard, self._child_changed)
            return {}
        return tree.reap()[0]

    def _sweep(self) -> None:
        if tree.kill_descendants(self.spared):
            tree.reap()
            self._loop.call_later(SWEEP_INTERVAL, self._guard, self._sweep)
        else:
            self._exited(128 + signal.SIGKILL, self._expired)

    def _hang_up(self) -> None:
        if self._channel:
            self._loop.remove_reader(self._channel)
            self._channel.close()
            self._channel = None

    def _exited(self, status: int, expired: bool) -> None:
        if self._timer:
            self._timer.cancel()
        self.running = False
        self._on_exit(status, expired)
