"""The arithmetic of a rolling update."""

from dataclasses import dataclass
from math import ceil, floor

from tenure import Object


@dataclass(frozen=True)
class Size:
    """How many pods one version asks for, has, and has available."""

    asked: int
    existing: int
    available: int


@dataclass(frozen=True)
class Bounds:
    """The pods wanted in the end, the most that may exist, and the fewest to keep available."""

    desired: int
    most: int
    fewest: int


def bounds(desired: int, parameters: Object) -> Bounds:
    # As on OpenShift, one amount that leaves room makes the other 0.
    given = (parameters.get(key, 0) for key in ("maxSurge", "maxUnavailable"))
    default = "25%" if all(each in (0, "0%") for each in given) else 0

    def amount(key: str) -> float:
        value = parameters.get(key, default)
        return desired * int(value.removesuffix("%")) / 100 if isinstance(value, str) else value

    surge, unavailable = ceil(amount("maxSurge")), floor(amount("maxUnavailable"))
    # With no room either way, nothing could ever move.
    return Bounds(desired, desired + surge, max(desired - (unavailable or (0 if surge else 1)), 0))


def next_sizes(limits: Bounds, old: Size, new: Size) -> tuple[int, int]:
    """Return the replicas to ask of the old and the new version, which is safe in either order."""
    room = limits.most - max(old.asked, old.existing)
    # The replication controller removes unready pods first, so those that it keeps are available.
    needed = limits.fewest - min(new.available, new.asked)
    return min(old.asked, max(needed, 0)), max(new.asked, min(limits.desired, room))
