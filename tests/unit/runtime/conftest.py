import asyncio

import pytest


class Clock:
    """The event loop's clock, which moves only when a test moves it."""

    def __init__(self):
        self.time = 1000.0

    def __call__(self):
        return self.time

    async def advance(self, seconds=0):
        """Let every task run until it waits, before and after the time has passed."""
        for step in (0, seconds):
            self.time += step
            for _ in range(50):
                await asyncio.sleep(0)


@pytest.fixture
async def clock(monkeypatch):
    monkeypatch.setattr(asyncio.get_running_loop(), "time", clock := Clock())
    return clock
