"""What a catalog leader keeps in memory ends with its term."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from tenure import Manager
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.shared.catalog import Catalog, Options

INSTANCE = {
    "kind": "ServiceInstance",
    "metadata": {"uid": "1", "namespace": "prod", "name": "db", "generation": 1},
    "spec": {},
    "status": {"deprovisionStatus": "Required"},
}


class ManualManager(Manager):
    """A manager whose terms the test starts and ends."""

    def __init__(self):
        super().__init__("lock")
        self.tasks = []

    def while_leading(self, function):
        self.tasks.append(function)
        return super().while_leading(function)

    @asynccontextmanager
    async def term(self):
        running = [asyncio.create_task(task(None)) for task in self.tasks]
        await asyncio.sleep(0)
        yield
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


@pytest.fixture
def manager():
    return ManualManager()


@pytest.fixture
def catalog(manager):
    return Catalog(manager, Options(10, 3600, allow_local_brokers=False, cluster_id=None))


async def test_a_standby_holds_no_secrets(manager, catalog):
    for password in ("first-term", "second-term"):
        async with manager.term():
            BrokeredObject(catalog, None, INSTANCE).remember("parameters", [password])
            await asyncio.sleep(0)
            assert catalog.memory.secrets == {"1": {"parameters": {password}}}
        assert catalog.memory.secrets == {}


async def test_a_new_term_starts_from_the_shortest_backoff(manager, catalog):
    async with manager.term():
        for _ in range(4):
            catalog.memory.backoff.hold(INSTANCE, "retry")
        assert catalog.memory.backoff.remaining(INSTANCE) > 10
    async with manager.term():
        assert catalog.memory.backoff.remaining(INSTANCE) == 0
        assert 8 <= catalog.memory.backoff.hold(INSTANCE, "retry") <= 10


async def test_a_new_term_believes_the_stored_status(manager, catalog):
    async with manager.term():
        catalog.memory.unwritten["1"] = {"deprovisionStatus": "Succeeded"}
        assert BrokeredObject(catalog, None, INSTANCE).status["deprovisionStatus"] == "Succeeded"
    async with manager.term():
        assert BrokeredObject(catalog, None, INSTANCE).status["deprovisionStatus"] == "Required"
