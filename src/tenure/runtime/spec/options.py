"""The one checked value that `main()`, `run()` and a trial all run a manager with."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from tenure.election.core.layout import bucket_name, check_shards
from tenure.election.options import ElectionOptions
from tenure.election.settings import check_namespaces, split_lock
from tenure.errors import TenureError


@dataclass(frozen=True, kw_only=True)
class Options(ElectionOptions):
    """The options of one run. Those that the code can give too already have the code's values."""

    watch_namespace: str | Sequence[str] = ()
    webhook_listen: str | None = None
    webhook_cert_dir: str | os.PathLike[str] | None = None
    shards: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if (shards := check_shards(self.shards)) > 1:
            if self.lock_kind != "leases":
                raise TenureError("shards need --lock-kind leases; move the lock to a Lease first")
            split_lock(bucket_name(self.lock, shards - 1))
        if self.watch_namespace:
            check_namespaces(self.watch_namespace)

    @property
    def namespaces(self) -> list[str]:
        """The namespaces to watch. Empty for all of them."""
        return check_namespaces(self.watch_namespace) if self.watch_namespace else []

    @property
    def buckets(self) -> int:
        """With no election, one replica does everything."""
        return check_shards(self.shards) if self.leader_elect else 1
