"""Which programs make up each master of a sandbox, and where they listen."""

from dataclasses import dataclass

from tenure.errors import TenureError
from tenure.sandbox.ports import free_urls

MAX_MASTERS = 9
ETCD_CLUSTER_SIZE = 3


@dataclass(frozen=True)
class Member:
    """One member of the sandbox's etcd cluster, with its client and peer addresses."""

    name: str
    url: str
    peer_url: str


@dataclass(frozen=True)
class Master:
    """One API server, with the etcd members that it uses and the member on its own machine."""

    name: str
    url: str
    uses: tuple[Member, ...]
    hosts: Member | None = None

    @property
    def index(self) -> int:
        return int(self.name.rpartition("-")[2])

    @property
    def processes(self) -> tuple[str, ...]:
        """The names of the processes that a power cut of this master would silence."""
        return (self.name, self.hosts.name) if self.hosts else (self.name,)


def lay_out(count: int) -> tuple[list[Master], tuple[Member, ...]]:
    """Return `count` masters and their etcd, on free ports.

    One or two masters share a single member that belongs to neither, because two members would
    survive no loss. From three on, etcd is stacked as kubeadm does it: each of the first three
    masters hosts a member and uses that member alone. Further API servers use all three members.
    """
    if not 1 <= count <= MAX_MASTERS:
        raise TenureError(f"cannot start {count} masters; choose from 1 to {MAX_MASTERS}")
    stacked = count >= ETCD_CLUSTER_SIZE
    names = [f"etcd-{index}" for index in range(ETCD_CLUSTER_SIZE)] if stacked else ["etcd"]
    urls = free_urls(count + 2 * len(names))
    members = tuple(Member(name, urls.pop(), urls.pop()) for name in names)
    masters = []
    for index, url in enumerate(urls):
        own = members[index] if stacked and index < len(members) else None
        masters.append(Master(f"master-{index}", url, (own,) if own else members, own))
    return masters, members
