"""The command's parent: a small process that ends the command when `tenure run` cannot.

It is given absolute times, so it needs nothing more from a supervisor that is stopped, and the end
of its socket tells it of one that died. It runs as a script without site-packages, to stay small.

    Orders:   start TOKEN TERM_AT KILL_AT | times TERM_AT KILL_AT | signal NUMBER
    Reports:  ready | failed ERRNO | exited STATUS EXPIRED (once the whole tree is dead)
"""

import contextlib
import os
import select
import signal
import sys
import time

if __package__:
    from tenure.supervise import tree
else:
    # Isolated mode leaves a script's own folder off the path.
    sys.path.append(os.path.dirname(__file__))
    import tree  # type: ignore[import-not-found,no-redef]

# Sleeps do not count a suspend, so they stay short while a deadline is running.
LONGEST_SLEEP = 0.25
SWEEP_INTERVAL = 0.005
# These are for the supervisor to act on. `pkill` and systemd send them to both of us.
OVERHEARD = (
    signal.SIGTERM,
    signal.SIGINT,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
)


def now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Watchdog:
    """Starts the command on order, and signals and kills it at the times that it was given."""

    def __init__(self, channel: int, command: list[str]) -> None:
        self._channel = channel
        self._command = command
        self._env = tree.original_environment()
        # What we were started ignoring, as under nohup, stays ignored in the command.
        self._caught = [n for n in OVERHEARD if signal.getsignal(n) != signal.SIG_IGN]
        self._unread = b""
        self._orphaned = False
        self._pid = 0
        self._status: int | None = None
        self._expired = False
        self._term_at = self._kill_at = 0.0

    def run(self) -> None:
        tree.adopt_orphans()
        os.set_inheritable(self._channel, False)
        woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *self._caught):
            signal.signal(number, lambda *_: None)
        self._report("ready")
        while self._pid or not self._orphaned:
            sources = [woken] if self._orphaned else [woken, self._channel]
            ready = select.select(sources, [], [], self._patience())[0]
            if woken in ready:
                os.read(woken, 4096)
            if self._channel in ready:
                self._take_orders()
            if self._pid:
                self._enforce()

    def _patience(self) -> float | None:
        if not self._pid:
            return None
        next_at = self._kill_at if self._expired else min(self._term_at, self._kill_at)
        return min(max(next_at - now(), SWEEP_INTERVAL), LONGEST_SLEEP)

    def _take_orders(self) -> None:
        try:
            data = os.read(self._channel, 65536)
        except ConnectionResetError:
            data = b""
        if not data:
            self._orphaned, self._kill_at = True, 0
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            match line.decode().split():
                case ["start", token, term_at, kill_at]:
                    self._term_at, self._kill_at = float(term_at), float(kill_at)
                    self._start(token)
                case ["times", term_at, kill_at] if self._expired:
                    self._kill_at = min(self._kill_at, float(kill_at))
                case ["times", term_at, kill_at]:
                    self._term_at, self._kill_at = float(term_at), float(kill_at)
                case ["signal", number]:
                    self._signal(int(number))

    def _start(self, token: str) -> None:
        self._status, self._expired = None, False
        if now() >= self._term_at:
            # The order was delayed past its term.
            self._report("exited 1 1")
            return
        # Held back across the fork, or an early signal would be lost on our handlers in the child.
        signal.pthread_sigmask(signal.SIG_BLOCK, OVERHEARD)
        self._pid = os.fork()
        if self._pid:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, OVERHEARD)
            return
        try:
            # A group of its own, so that `kill 0` in a script spares the watchdog.
            os.setpgid(0, 0)
            tree.die_with_parent()
            for number in (signal.SIGPIPE, signal.SIGXFSZ, *self._caught):
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, OVERHEARD)
            os.execvpe(self._command[0], self._command, self._env | {"TENURE_TOKEN": token})
        except OSError as error:
            self._report(f"failed {error.errno}")
        finally:
            os._exit(127)

    def _signal(self, number: int) -> None:
        # Until the command is reaped, its pid cannot belong to anything else.
        if self._pid and self._status is None:
            with contextlib.suppress(PermissionError):
                os.kill(self._pid, number)

    def _enforce(self) -> None:
        statuses, alive = tree.reap()
        self._status = statuses.get(self._pid, self._status)
        if not alive:
            self._pid = 0
            self._report(f"exited {self._status} {self._expired:d}")
            return
        if self._status is not None:
            self._kill_at = 0
        elif now() >= self._term_at and not self._expired:
            self._expired = True
            self._signal(signal.SIGTERM)
        if now() >= self._kill_at:
            tree.kill_descendants()

    def _report(self, line: str) -> None:
        with contextlib.suppress(ConnectionError):
            os.write(self._channel, f"{line}\n".encode())


if __name__ == "__main__":
    Watchdog(int(sys.argv[1]), sys.argv[2:]).run()
