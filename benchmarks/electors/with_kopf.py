"""kopf's peering at its defaults. The work is a daemon, which kopf stops while it is paused."""

import asyncio
import logging
import os
import sys

import work

# kopf imports these clients if it finds them. It needs neither, so it is not charged for them.
sys.modules["kubernetes"] = sys.modules["kubernetes_asyncio"] = None

import kopf  # noqa: E402


@kopf.on.login()
def login(**arguments):
    # In a pod, kopf would otherwise prefer the service account of the cluster around it.
    return kopf.login_with_kubeconfig(**arguments)


@kopf.daemon("v1", "configmaps", when=lambda name, **_: name == work.LOCK)
async def lead(stopped, **_):
    task = asyncio.create_task(work.in_loop())
    try:
        await stopped.wait()
    finally:
        task.cancel()


rank = int(os.environ["RANK"])
os.environ["POD_ID"] = f"candidate-{rank}"
kopf.configure()
# Its first keep-alive is the only sign that a standby has joined.
logging.getLogger("kopf._core.engines.peering").setLevel(logging.DEBUG)
# A newcomer has the lowest priority, so it never displaces the leader.
kopf.run(namespaces=[work.NAMESPACE], peering_name=work.LOCK, priority=1000 - rank)
