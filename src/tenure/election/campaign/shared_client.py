"""What the elections on one client share."""

import asyncio

from tenure.election.campaign.watching import Watches
from tenure.kube.client import Client

# One election has a dozen requests in flight at worst, so only a crowd of them ever queues.
REQUESTS_AT_ONCE, EVENTS_AT_ONCE = 32, 4


class SharedClient:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.watches = Watches(client)
        self.requests = asyncio.Semaphore(REQUESTS_AT_ONCE)
        # Apart, so that events that hang hold up no renewal.
        self.events = asyncio.Semaphore(EVENTS_AT_ONCE)
