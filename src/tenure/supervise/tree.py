"""Adopting, finding and killing every descendant of this process (Linux).

The watchdog loads this file outside the package, so it imports only the standard library.
"""

import contextlib
import ctypes
import os
import signal

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36

_libc = ctypes.CDLL(None, use_errno=True)


def adopt_orphans() -> None:
    """Become the parent of every orphaned descendant, so that daemonizing is no way out."""
    if _libc.prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def die_with_parent() -> None:
    _libc.prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def original_environment() -> dict[str, str]:
    """The environment as this process got it, before Python added its own LC_CTYPE."""
    with open("/proc/self/environ", "rb") as file:
        entries = os.fsdecode(file.read()).split("\0")
    return dict(entry.split("=", 1) for entry in entries if entry.find("=") > 0)


def kill_descendants(spared: int = 0) -> bool:
    """Send SIGKILL to every descendant but the child `spared`, and return whether there was any.

    Some may fork meanwhile, so reap and repeat until none is left.
    """
    children: dict[int, list[int]] = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{entry}/stat", "rb") as stat:
            # The name in parentheses may hold anything; the state and the parent follow it.
            parent = int(stat.read().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(entry))
    doomed = [pid for pid in children.pop(os.getpid(), []) if pid != spared]
    for pid in doomed:
        doomed += children.pop(pid, [])
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)
    return bool(doomed)


def is_dead(child: int) -> bool:
    """Whether `child` has exited. It is not reaped."""
    return bool(os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT))


def reap() -> tuple[dict[int, int], bool]:
    """Return each dead child's exit status, as a shell gives it, and whether any child is left."""
    statuses: dict[int, int] = {}
    try:
        while (dead := os.waitpid(-1, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(dead[1])
            statuses[dead[0]] = code if code >= 0 else 128 - code
    except ChildProcessError:
        return statuses, False
    return statuses, True
