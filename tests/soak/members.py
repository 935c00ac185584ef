"""The replicas under test, each with a relay and a state directory of its own."""

from support.fleet import SHORT
from support.relay import Relay

LEASE = 5
# Every kind here includes the Lease, which is what makes them exclude each other.
KINDS = {"a": "leases", "b": "configmapsleases", "c": "endpointsleases", "d": "configmapsleases"}


class Member:
    """Like a pod, it outlives its processes."""

    def __init__(self, fleet, name):
        self.name = name
        self.relay = Relay(fleet.sandbox, fleet.folder / f"relay-{name}")
        self._fleet = fleet

    def start(self, habits=()):
        self.replica = self._fleet.start(
            self.name,
            *SHORT,
            f"--lock-kind={KINDS[self.name]}",
            f"--state-dir={self._fleet.folder / f'state-{self.name}'}",
            "--grace=2s",
            habits=habits,
            kubeconfig=self.relay.kubeconfig,
        )
