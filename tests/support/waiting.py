"""Waiting for conditions. The limits only bound a failure; no passing test waits for them."""

import asyncio
import time

from tenure import TenureError


def until(condition, timeout=60):
    """Return the first true value of `condition()`."""
    limit = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < limit, f"still false after {timeout} s"
        time.sleep(0.02)
    return value


def succeeds(call, *args, **options):
    try:
        call(*args, **options)
    except TenureError:
        return False
    return True


async def eventually(condition, timeout=60):
    """`until` for code on an event loop."""
    async with asyncio.timeout(timeout):
        while not (value := condition()):
            await asyncio.sleep(0.02)
    return value
