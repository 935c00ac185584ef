"""The official client, as in its leaderelection/example.py."""

import uuid

import work
from kubernetes import config
from kubernetes.leaderelection import electionconfig, leaderelection
from kubernetes.leaderelection.resourcelock.leaselock import LeaseLock

config.load_kube_config()
settings = electionconfig.Config(
    LeaseLock(work.LOCK, work.NAMESPACE, uuid.uuid4()),
    lease_duration=work.LEASE,
    renew_deadline=work.RENEW,
    retry_period=work.RETRY,
    onstarted_leading=work.in_thread,
    onstopped_leading=None,
)
work.announce()
leaderelection.LeaderElection(settings).run()
