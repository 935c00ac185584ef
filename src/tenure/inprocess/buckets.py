"""The guards of a sharded manager: one for each bucket, all under one gate."""

import asyncio
from contextlib import AsyncExitStack

from tenure.election.campaign.sharded import BucketCampaign, Membership
from tenure.election.roles import Candidate
from tenure.election.settings import Settings
from tenure.inprocess.background import background
from tenure.inprocess.guard import TermGuard
from tenure.kube.config import Config


def bucket_guards(config: Config, settings: Settings, advice: str) -> list[TermGuard]:
    # The first guard to start makes what all of them share, and the last to end closes it.
    shared, starting, memberships = AsyncExitStack(), asyncio.Lock(), list[Membership]()
    members: set[TermGuard] = set()

    class BucketGuard(TermGuard):
        """Guards the terms of one bucket."""

        def __init__(self, index: int) -> None:
            super().__init__(config, settings.of_bucket(index), exit_on_overrun=True, advice=advice)
            self._index = index

        async def _new_candidate(self, stack: AsyncExitStack) -> Candidate:
            shared_client = await stack.enter_async_context(background().shared_client(config))
            members.add(self)
            stack.push_async_callback(self._leave)
            async with starting:
                if not memberships:
                    link = await self._new_link(shared, settings)
                    memberships.append(Membership(shared_client, settings, link))
            self._link = memberships[0].link
            return BucketCampaign(memberships[0], self._index, self, self._state_directory)

        async def _leave(self) -> None:
            members.remove(self)
            if not members:
                await shared.aclose()

    return list(map(BucketGuard, range(settings.shards)))
