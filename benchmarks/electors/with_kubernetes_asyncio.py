"""kubernetes_asyncio, which cancels the work when it stops leading."""

import asyncio
import uuid

import work
from kubernetes_asyncio import client, config
from kubernetes_asyncio.leaderelection import electionconfig, leaderelection
from kubernetes_asyncio.leaderelection.resourcelock.leaselock import LeaseLock


async def main() -> None:
    await config.load_kube_config()
    async with client.ApiClient() as api:
        settings = electionconfig.Config(
            LeaseLock(work.LOCK, work.NAMESPACE, str(uuid.uuid4()), api),
            lease_duration=work.LEASE,
            renew_deadline=work.RENEW,
            retry_period=work.RETRY,
            onstarted_leading=work.in_loop,
            onstopped_leading=None,
        )
        work.announce()
        await leaderelection.LeaderElection(settings).run()


asyncio.run(main())
