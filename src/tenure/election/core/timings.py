"""The three durations of an election, and the limits that follow from them."""

from dataclasses import dataclass

from tenure.durations import Duration, seconds
from tenure.errors import TenureError


@dataclass(frozen=True)
class Timings:
    """In seconds: a standby waits `lease`; a leader renews every `retry`, and stops at `renew`."""

    lease: float
    renew: float
    retry: float

    def __post_init__(self) -> None:
        lease, renew, retry = (f"{value:g}s" for value in (self.lease, self.renew, self.retry))
        if self.retry <= 0:
            raise TenureError(f"the retry period ({retry}) must be positive; 2s is usual")
        if self.lease != int(self.lease):
            raise TenureError(
                f"the lease duration ({lease}) must be whole seconds, as Kubernetes stores it"
            )
        if self.lease <= self.renew:
            raise TenureError(
                f"the lease duration ({lease}) must be longer than the renew deadline ({renew}), "
                "or two replicas could lead; raise the first or lower the second"
            )
        if self.renew <= 1.2 * self.retry:
            raise TenureError(
                f"the renew deadline ({renew}) must be over 1.2 times the retry period ({retry}); "
                "raise the first or lower the second"
            )

    @property
    def stop_allowance(self) -> float:
        """How long work may outlast its term. The rest of the lease absorbs clock drift."""
        return (self.lease - self.renew) / 2

    @property
    def foreign_lease(self) -> float:
        """How long a client-go leader can keep running after its last renewal."""
        return max(self.lease, self.retry + 2 * self.renew)

    @property
    def offer(self) -> float:
        """How long a handover's target has the lock to itself. One that polls needs a period."""
        return min(self.lease, 2 * self.retry + 1)

    @property
    def renewal_interval(self) -> float:
        """A little over the retry period, which pays for the watch that client-go does not have."""
        return 1.01 * self.retry

    @property
    def request_timeout(self) -> float:
        return self.renew / 2

    @property
    def shortest_retry(self) -> float:
        return min(self.renew / 50, self.retry)

    @property
    def counts_whole_seconds(self) -> bool:
        """Whether a term can last on renewals that client-go sees, which is one a second."""
        return self.retry >= 1 or self.renew > 1 + 2 * self.retry

    @property
    def outage_survived(self) -> float:
        """The longest loss of the API that cannot end a term, request latency aside."""
        unseen = 1 if self.retry < 1 and self.counts_whole_seconds else 0
        return self.renew - self.renewal_interval - self.shortest_retry - unseen


PRESETS = {
    "kubernetes": Timings(15, 10, 2),
    "fast": Timings(8, 5, 1),
    "openshift": Timings(137, 107, 26),
    "single-node": Timings(270, 240, 60),
}


def choose_timings(
    preset: str, lease: Duration | None, renew: Duration | None, retry: Duration | None
) -> Timings:
    """Return the preset, with each given duration in place of the preset's own."""
    if preset not in PRESETS:
        raise TenureError(f"there is no preset {preset!r}; choose one of {', '.join(PRESETS)}")
    base = PRESETS[preset]
    return Timings(
        base.lease if lease is None else seconds(lease, "lease duration"),
        base.renew if renew is None else seconds(renew, "renew deadline"),
        base.retry if retry is None else seconds(retry, "retry period"),
    )
