"""What one history is made of. Each draws only a few kinds of fault, so that they meet often."""

from dataclasses import dataclass

from simulation.store import ELSEWHERE
from tenure.election.core.liaison import GIVE_UP, PROMISE, STOP
from tenure.election.core.timings import PRESETS, Timings

SUBSECOND = Timings(3, 2.6, 0.45)
TIMINGS = (*PRESETS.values(), Timings(15, 10, 4), Timings(8, 4, 2), Timings(5, 4, 3), SUBSECOND)

# Every pair within a fleet shares an object.
FLEETS = (
    ("leases",),
    ("leases",),
    ("configmaps",),
    ("configmapsleases",),
    ("configmaps", "configmapsleases"),
    ("configmapsleases", "leases"),
)

FAULTS = (
    "partition",
    "outage",
    "rough_network",
    "pause",
    "crash",
    "terminate",
    "spoil_watch",
    "edit_label",
    "handover",
    "delete",
    "wipe",
    "put_back",
    "restore",
    "stand_aside",
)
DESTRUCTIVE = {"delete", "wipe", "put_back", "restore"}
TWO_HOMES = {"homes": ("simulated", ELSEWHERE), "kinds": ("leases",), "go": ""}


@dataclass(frozen=True)
class Plan:
    """The timings, lock kinds, candidates and kinds of fault of one history."""

    timings: tuple[Timings, ...]
    kinds: tuple[str, ...]
    faults: tuple[str, ...]
    replicas: int
    # "", "tame" or "wild". Tenure must not overlap a tame Go peer, and cannot bind a wild one.
    go: str
    wait_after_create: bool
    # For a bare lock name, the namespaces that the replicas' contexts may have.
    homes: tuple[str, ...]
    # The chance that a replica exchanges heartbeats.
    peers: float

    @property
    def lease(self):
        return max(each.lease for each in self.timings)

    @property
    def drift(self):
        """How much slower than the fastest clock the slowest may run."""
        drift = min((each.lease - each.renew) / (2 * each.lease) for each in self.timings)
        return 0.999 * (min(drift, 1 - (PROMISE + STOP) / GIVE_UP) if self.peers else drift)

    @property
    def recovery_bound(self):
        """Twice the longest wait for a holder, and a lease, on the slowest clock."""
        wait = max(max(each.lease, each.retry + 2 * each.renew) for each in self.timings)
        return (2 * wait + self.lease) / (1 - self.drift)


def draw_plan(random, **fixed):
    go = fixed.get("go", random.choice(("", "", "tame", "wild")))
    # A tame peer never meets a destroyed lock, which it would take at once.
    # Nor does a replica read the past of a lock in another namespace.
    gentle = go == "tame" or "homes" in fixed
    possible = [fault for fault in FAULTS if not gentle or fault not in DESTRUCTIVE]
    faults = fixed.get("faults", tuple(random.sample(possible, random.randint(2, 5))))
    timings = (random.choice(TIMINGS),)
    # A destroyed lock and Go's standbys both need one lease duration for all.
    if go != "tame" and not DESTRUCTIVE & set(faults) and random.random() < 0.15:
        timings = (Timings(15, 10, 4), Timings(8, 4, 2))
    drawn = {
        "timings": timings,
        "kinds": random.choice(FLEETS),
        "faults": faults,
        "replicas": random.choice((2, 2, 3)),
        "go": go,
        "homes": (),
        "peers": 0,
        "wait_after_create": random.random() < 0.25,
    }
    return Plan(**drawn | fixed)
