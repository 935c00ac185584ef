"""The clock that terms are measured on."""

import time

# CLOCK_MONOTONIC stands still while a Linux machine is suspended, and the lease does not.
CLOCK: int = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def now() -> float:
    return time.clock_gettime(CLOCK)
