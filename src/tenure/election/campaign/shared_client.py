"""What the elections on one client share."""

import asyncio

from tenure.election.campaign.watching import Watches
from tenure.election.clock import SYSTEM, Clock
from tenure.election.lock.locks import LockObject
from tenure.kube.client import Client

# One election has a dozen requests in flight at worst, so only a crowd of them ever queues.
REQUESTS_AT_ONCE, EVENTS_AT_ONCE, RECALLS_AT_ONCE = 32, 4, 16


class SharedClient:
    """The API client, watches, limits on requests and clock that a process's elections share."""

    # Makes the object through which an election reads and writes its lock.
    lock_object = LockObject

    def __init__(self, client: Client, clock: Clock = SYSTEM) -> None:
        self.client, self.clock = client, clock
        self.watches = Watches(client, clock)
        self.requests = asyncio.Semaphore(REQUESTS_AT_ONCE)
        # Events have a limit of their own, so that events that hang cannot hold up a renewal.
        self.events = asyncio.Semaphore(EVENTS_AT_ONCE)
        # So do the short watches that read a new lock's past.
        self.recalls = asyncio.Semaphore(RECALLS_AT_ONCE)
