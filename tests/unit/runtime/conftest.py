import asyncio
from math import inf
from types import SimpleNamespace

import pytest
from support.scripted import ScriptedClient, ScriptedWatches

import tenure
from tenure.election.core.timings import PRESETS
from tenure.election.settings import Settings
from tenure.inprocess.term import AsyncTerm, TermState
from tenure.runtime.replica.readiness import Readiness
from tenure.runtime.replica.replica import Replica
from tenure.runtime.spec.options import Options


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


class Bench:
    """A manager's caches and controllers, with scripted watches and a term that the test holds."""

    def __init__(self, clock):
        self.clock, self.manager, self.watches = clock, tenure.Manager("ns/job"), ScriptedWatches()
        self.term = AsyncTerm(TermState("ns/job"), 1, "me", asyncio.Event())
        self.term.state.deadline = inf
        self.draining, self.tasks = asyncio.Event(), []

    async def start(self):
        settings, tasks = Settings("ns", "job", PRESETS["kubernetes"], "me"), self.tasks
        parts = Options(lock="ns/job"), settings, ScriptedClient(), [None], self.watches
        self.manager.replica = replica = Replica(self.manager.declarations, *parts)
        access, self.controllers = replica.access, replica.controllers
        self.readiness = Readiness(settings, self.controllers, list(replica.stores.values()))
        access.informers._tasks = SimpleNamespace(spawn=self.spawn)
        self.spawn(access.recorder.run())
        for store in replica.stores.values():
            self.spawn(store.fill(access.discovery, access.informers, []))
        for controller in self.controllers:
            self.spawn(controller.connect())
            self.spawn(self._work(controller))
        self.working = tasks[-1]
        await self.clock.advance()

    def spawn(self, job):
        self.tasks.append(asyncio.create_task(job))

    async def _work(self, controller):
        await controller.connected.wait()
        await controller.workers.work(0, self.term, self.draining, lambda: None, False)


@pytest.fixture
async def bench(clock):
    yield (bench := Bench(clock))
    for task in bench.tasks:
        task.cancel()
    await asyncio.gather(*bench.tasks, return_exceptions=True)
