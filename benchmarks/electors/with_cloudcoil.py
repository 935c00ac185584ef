"""cloudcoil's manager, with one idle controller. The work lasts for the leader's lifespan."""

import asyncio
import contextlib
import os
import signal

import work
from cloudcoil.client import Config
from cloudcoil.controller import Controller, LeaderElection, Manager
from cloudcoil.models.kubernetes.core.v1 import ConfigMap


async def reconcile(request) -> None:
    """A manager must have a controller, but this one is not the work."""


@contextlib.asynccontextmanager
async def leading():
    task = asyncio.create_task(work.in_loop())
    try:
        yield
    finally:
        task.cancel()


async def main() -> None:
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    manager = Manager(
        Controller(ConfigMap, reconcile, label_selector=f"lock={work.LOCK}"),
        config=Config(kubeconfig=os.environ["KUBECONFIG"], namespace=work.NAMESPACE),
        leader_election=LeaderElection(
            work.LOCK, lease_duration=work.LEASE, renew_deadline=work.RENEW, retry_period=work.RETRY
        ),
        leader_lifespan=leading,
    )
    work.announce()
    await manager.run(stop=stop)


asyncio.run(main())
