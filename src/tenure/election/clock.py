"""The clock that terms are measured on."""

import time
from collections.abc import Callable
from typing import NamedTuple

# CLOCK_MONOTONIC stands still while a Linux machine is suspended, and the lease does not.
CLOCK: int = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def now() -> float:
    return time.clock_gettime(CLOCK)


class Clock(NamedTuple):
    """The time that deadlines are measured in, and the time of day. Tests pass in their own."""

    now: Callable[[], float] = now
    wall: Callable[[], float] = time.time


SYSTEM = Clock()
