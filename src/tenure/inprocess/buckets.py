"""The guards of a sharded manager: one for each bucket, all under one gate."""

from contextlib import AsyncExitStack

from tenure.election.campaign.sharded import BucketCampaign, Membership
from tenure.election.roles import Candidate
from tenure.election.settings import Settings
from tenure.inprocess.background import background
from tenure.inprocess.guard import TermGuard
from tenure.kube.config import Config


def bucket_guards(config: Config, settings: Settings, advice: str) -> list[TermGuard]:
    memberships: list[Membership] = []

    class BucketGuard(TermGuard):
        """Guards the terms of one bucket. The first to start makes the membership for all."""

        def __init__(self, index: int) -> None:
            super().__init__(config, settings.of_bucket(index), exit_on_overrun=True, advice=advice)
            self._index = index

        async def _new_candidate(self, stack: AsyncExitStack) -> Candidate:
            shared_client = await stack.enter_async_context(background().shared_client(config))
            if not memberships:
                memberships.append(Membership(shared_client, settings))
            return BucketCampaign(memberships[0], self._index, self, self._state_directory)

    return list(map(BucketGuard, range(settings.shards)))
