"""Ending the process at a given time, even if no Python code can run by then (Linux only)."""

import ctypes
import os
import signal
import sys

from tenure.election import clock

SIGEV_SIGNAL, SIGEV_THREAD, TIMER_ABSTIME = 0, 2, 1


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


class Backstop:
    """A kernel timer. It fires while C code holds the GIL, and while the process is stopped."""

    def __init__(self) -> None:
        self._timer = ctypes.c_void_p()
        self._rt = ctypes.CDLL("librt.so.1", use_errno=True) if sys.platform == "linux" else None
        if not self._rt:
            return
        if os.getpid() == 1:
            # A container's first process is immune to its own SIGKILL: have libc call _exit(1).
            event = SigEvent(1, 0, SIGEV_THREAD, ctypes.cast(self._rt._exit, ctypes.c_void_p))
        else:
            event = SigEvent(0, signal.SIGKILL, SIGEV_SIGNAL)
        if self._rt.timer_create(clock.CLOCK, ctypes.byref(event), ctypes.byref(self._timer)):
            raise OSError(ctypes.get_errno(), "cannot create the timer that guards a term")

    def set(self, at: float) -> None:
        if self._rt:
            when = (ctypes.c_long * 4)(0, 0, int(at), int(at % 1 * 1e9))
            self._rt.timer_settime(self._timer, TIMER_ABSTIME, when, None)

    def close(self) -> None:
        if self._rt:
            self._rt.timer_delete(self._timer)
            self._rt = None
