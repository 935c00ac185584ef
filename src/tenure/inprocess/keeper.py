"""Finding the processes that some work has started, and killing them if its process dies (Linux).

They are known by a mark in their environment, which a daemon keeps, and by their ancestry, which
holds for a process that clears its environment.

As a script, this is the keeper: a small process that reads orders until its parent is gone, and
then kills whatever it has not been told to drop. So it imports only the standard library.

    Orders:   add MARK [PID START] | drop MARK
"""

import os
import signal
import sys
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

SWEEP_INTERVAL = 0.01
# An id and a start time, which no later process shares.
Process = tuple[int, int]


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def look_up(pid: int) -> tuple[Process, int] | None:
    """Return a process and its parent's id, unless it has ended."""
    # The name in parentheses may hold anything.
    fields = _read(pid, "stat").rpartition(b")")[2].split()
    if not fields or fields[0] in b"ZX":
        return None
    return (pid, int(fields[19])), int(fields[1])


def living(processes: Iterable[Process]) -> set[Process]:
    return {each for each in processes if (now := look_up(each[0])) and now[0] == each}


def find(marks: Collection[str], known: Collection[Process]) -> set[Process]:
    """Return the living processes that are `known` or have a mark, and their descendants."""
    entries = {f"{mark}=1".encode() for mark in marks}
    found: list[Process] = []
    children: dict[int, list[Process]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if seen := look_up(pid):
            if seen[0] in known or entries.intersection(_read(pid, "environ").split(b"\0")):
                found.append(seen[0])
            children.setdefault(seen[1], []).append(seen[0])
    for pid, _ in found:
        found += children.pop(pid, [])
    return set(found)


def send(processes: Iterable[Process], number: int) -> None:
    # Parents go first, or a script could go on to its next command.
    for pid, _ in sorted(processes, key=lambda each: each[::-1]):
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def sweep(marks: Collection[str], known: set[Process], kill_at: float) -> None:
    """Return once no such process is left. From `kill_at` on, they get SIGKILL."""
    # One look can miss a process that forks and exits meanwhile.
    while known := find(marks, known) or find(marks, known):
        if time.monotonic() >= kill_at:
            send(known, signal.SIGKILL)
        time.sleep(SWEEP_INTERVAL)


def keep() -> None:
    # A service manager sends this to every process, and the parent then still has to drain.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    kept: dict[str, set[Process]] = {}
    for line in sys.stdin:
        match line.split():
            case ["add", mark]:
                kept.setdefault(mark, set())
            case ["add", mark, pid, start]:
                kept[mark] = living(kept.get(mark, ())) | {(int(pid), int(start))}
            case ["drop", mark]:
                kept.pop(mark, None)
    if kept:
        sweep(kept, set().union(*kept.values()), 0)


if __name__ == "__main__":
    keep()
