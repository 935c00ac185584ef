"""Runs one replica's gate and bucket elections together, and reports on them as one."""

import asyncio
from dataclasses import replace

from prometheus_client import Gauge

from tenure.election.campaign.driver import Campaign
from tenure.election.campaign.peer_link import PeerLink
from tenure.election.campaign.report import Subject
from tenure.election.campaign.shared_client import SharedClient
from tenure.election.campaign.state_directory import StateDirectory
from tenure.election.campaign.watching import WatchTarget
from tenure.election.core.layout import bucket_name
from tenure.election.core.machine import Phase
from tenure.election.core.sharing import Bucket, Gate
from tenure.election.lock.locks import LockObject
from tenure.election.roles import ReplicaStatus, Work
from tenure.election.settings import Settings
from tenure.errors import TenureError
from tenure.kube.errors import ApiError, KubeError
from tenure.kube.resources import LEASES

SHARDS = Gauge("tenure_shards", "The number of buckets that this replica knows.", ["name"])
HELD = Gauge("tenure_buckets_held", "The buckets that this replica works on.", ["name"])
UNOWNED = Gauge("tenure_buckets_unowned", "The buckets that it sees nobody hold.", ["name"])


class Membership:
    """One replica's part in a sharded manager. It keeps the gate while any bucket campaigns."""

    def __init__(
        self, shared_client: SharedClient, settings: Settings, link: PeerLink | None = None
    ) -> None:
        self.settings, self.shared_client, self.link = settings, shared_client, link
        self.gate = gate = Gate(
            settings.shards,
            settings.holder,
            settings.timings,
            wait_after_create=settings.wait_after_create,
        )
        unlabelled = replace(settings, pod_label=None)
        self._campaign = Campaign(
            shared_client, unlabelled, None, elector=gate, subject=Subject.GATE, link=link
        )
        self._campaign.on_advance = lambda: self.advanced(gate)
        self._running: list[BucketCampaign] = []
        self._keeping: asyncio.Task[None] | None = None
        self._outward: dict[Gate | Bucket, object] = {}
        self._advancing = False
        shared_client.watches.preferred.add(WatchTarget(LEASES, settings.namespace))
        SHARDS.labels(settings.name).set(settings.shards)

    def advanced(self, elector: Gate | Bucket) -> None:
        """Advance the other elections too, if what they depend on has changed."""
        if self._outward.get(elector) != (outward := elector.outward):
            self._outward[elector] = outward
            if not self._advancing:
                self._advancing = True
                asyncio.get_running_loop().call_soon(self._advance_all)

    def _advance_all(self) -> None:
        self._advancing, buckets = False, self.gate.buckets
        for campaign in (self._campaign, *self._running):
            campaign.advance()
        HELD.labels(self.settings.name).set(sum(each.phase is Phase.LEADING for each in buckets))
        UNOWNED.labels(self.settings.name).set(sum(not each.leader for each in buckets))

    def enter(self, campaign: "BucketCampaign") -> None:
        self._running.append(campaign)
        if not self._keeping:
            self._keeping = asyncio.create_task(self._keep_the_gate())

    async def leave(self, campaign: "BucketCampaign") -> None:
        self._running.remove(campaign)
        if self._keeping and not self._running:
            self._keeping.cancel()
            await asyncio.wait([self._keeping])
            for gauge in (SHARDS, HELD, UNOWNED):
                gauge.remove(self.settings.name)

    async def _keep_the_gate(self) -> None:
        try:
            await self._campaign.run()
        except Exception as error:
            for campaign in self._running:
                campaign.crash(error)

    def warn(self, reason: str, message: str) -> None:
        self._campaign.warn(reason, message)


class BucketCampaign(Campaign):
    """One replica's part in the election for one bucket."""

    def __init__(
        self,
        membership: Membership,
        index: int,
        work: Work,
        state_directory: StateDirectory | None,
    ) -> None:
        bucket, settings = membership.gate.buckets[index], membership.settings.of_bucket(index)
        super().__init__(
            membership.shared_client,
            settings,
            work,
            state_directory,
            elector=bucket,
            subject=Subject.BUCKET,
            link=membership.link,
        )
        self._membership = membership
        self.on_advance = lambda: membership.advanced(bucket)

    async def run(self) -> None:
        self._membership.enter(self)
        try:
            await super().run()
        finally:
            await self._membership.leave(self)

    def warn(self, reason: str, message: str) -> None:
        self._membership.warn(reason, message)

    def replica_status(self) -> ReplicaStatus:
        status, gate = super().replica_status(), self._membership.gate
        if gate.leader not in (None, gate.holder):
            status = replace(status, leader=gate.leader)
        return replace(status, ready=status.ready and gate.views[0].seen)

    def _unusable(self, part: LockObject, error: KubeError) -> TenureError:
        if not (isinstance(error, ApiError) and error.status == 403):
            return super()._unusable(part, error)
        whole = self._membership.settings
        return TenureError(
            f"cannot use the buckets of {whole.lock}: this replica needs get, watch, create and "
            f"update on the Leases {bucket_name(whole.name, 0)} to "
            f"{bucket_name(whole.name, whole.shards - 1)}; apply its manifests with --shards "
            f"{whole.shards}"
        )
