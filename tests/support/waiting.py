"""Waiting for conditions. The limits only bound a failure; no passing test waits for them."""

import asyncio
import time

from tenure import TenureError


def until(condition, timeout=60):
    """Return the first true value of `condition()`."""
    started = time.monotonic()
    while True:
        asked_at = time.monotonic()
        if value := condition():
            return value
        assert asked_at < started + timeout, f"still false after {timeout} s"
        # What has taken long is unlikely to come in the next moment.
        pause = min(0.02 + (asked_at - started) / 20, 0.1)
        # A costly condition, such as a command, must leave the cores to what it waits for.
        time.sleep(min(pause + 2 * (time.monotonic() - asked_at), 1))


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
