"""Ending the process at a given time, even if no Python code can run by then (Linux only)."""

import ctypes
import os
import signal
import stat
import sys
from contextlib import suppress
from math import inf

from tenure.election import clock
from tenure.election.core.actions import STOOD_STILL

SIGEV_SIGNAL, SIGEV_THREAD, TIMER_ABSTIME = 0, 2, 1
LAST_WORDS = (
    f"failed to renew lease {{}}: {STOOD_STILL}. Another replica may lead by now, so it exits"
)


class SigEvent(ctypes.Structure):
    """C's `struct sigevent`, which says what a timer does when it fires."""

    _fields_ = (
        ("value", ctypes.c_ssize_t),
        ("signal", ctypes.c_int),
        ("notify", ctypes.c_int),
        ("function", ctypes.c_void_p),
        # The kernel reads 64 bytes; a null here asks for default thread attributes.
        ("rest", ctypes.c_char * 64),
    )


class Context(ctypes.Structure):
    """C's `ucontext_t`: a call that can be started later, and the call that follows it."""

    _fields_ = (
        ("flags", ctypes.c_ulong),
        ("following", ctypes.c_void_p),
        ("stack", ctypes.c_void_p),
        ("stack_flags", ctypes.c_int),
        ("stack_size", ctypes.c_size_t),
        ("registers", ctypes.c_char * 8192),
        # Not C's: the memory that `stack` points to.
        ("own_stack", ctypes.c_char * 65536),
    )


def _last_words(libc: ctypes.CDLL, line: bytes) -> tuple[int, list[Context]] | None:
    """Prepare `write(2, line); _exit(1)` as one call. Return its descriptor and its two steps.

    The write must never hold up the exit, so it needs a pipe, opened anew so as not to block.
    """
    with suppress(OSError, AttributeError):
        if stat.S_ISFIFO(os.fstat(2).st_mode):
            write, leave = steps = [Context(), Context()]
            for each in steps:
                libc.getcontext(ctypes.byref(each))
                each.stack = ctypes.addressof(each) + Context.own_stack.offset
                each.stack_size = Context.own_stack.size
            write.following = ctypes.addressof(leave)
            pipe = os.open("/proc/self/fd/2", os.O_WRONLY | os.O_NONBLOCK)
            libc.makecontext(ctypes.byref(leave), libc._exit, 1, ctypes.c_long(1))
            words = ctypes.c_long(pipe), line, ctypes.c_long(len(line))
            libc.makecontext(ctypes.byref(write), libc.write, 3, *words)
            return pipe, steps
    return None


class Backstop:
    """A kernel timer. It fires while C code holds the GIL, and while the process is stopped."""

    def __init__(self, lock: str) -> None:
        self._line = f"{LAST_WORDS.format(lock)}\n".encode()
        self._last_words = None
        self._timer = ctypes.c_void_p()
        self._rt = ctypes.CDLL("librt.so.1", use_errno=True) if sys.platform == "linux" else None
        if not self._rt:
            return
        if os.getpid() == 1:
            # A container's first process is immune to its own SIGKILL: have libc call _exit(1).
            event = SigEvent(1, 0, SIGEV_THREAD, ctypes.cast(self._rt._exit, ctypes.c_void_p))
            if words := _last_words(self._rt, self._line):
                self._last_words, event.value = words, ctypes.addressof(words[1][0])
                event.function = ctypes.cast(self._rt.setcontext, ctypes.c_void_p)
        else:
            event = SigEvent(0, signal.SIGKILL, SIGEV_SIGNAL)
        if self._rt.timer_create(clock.CLOCK, ctypes.byref(event), ctypes.byref(self._timer)):
            raise OSError(ctypes.get_errno(), "cannot create the timer that guards a term")

    def set(self, at: float) -> None:
        if self._rt:
            # A time of zero stops the timer.
            seconds, part = divmod(at, 1) if at < inf else (0, 0)
            when = (ctypes.c_long * 4)(0, 0, int(seconds), int(part * 1e9))
            self._rt.timer_settime(self._timer, TIMER_ABSTIME, when, None)

    def close(self) -> None:
        if self._rt:
            self._rt.timer_delete(self._timer)
            self._rt = None
            if self._last_words:
                os.close(self._last_words[0])
