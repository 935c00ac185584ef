"""The health of etcd, each API server and each node over time, from whatever shows it."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass

from tenure.inspection.clues import Hint, RootCause, Symptom
from tenure.inspection.evidence import Clue, Evidence, Source

# Shorter delays are everyday noise, and cannot use up a renew deadline.
SLOW = 3
MOST_CLUES = 200
# A client tries a dead server ever more rarely, so an episode outlasts a silence this long.
SAME_EPISODE = 45
ONE_TRY, LONGEST_BACKOFF = 10, 150
ETCD, API_SERVER, NODE = "etcd", "API server", "node"
# The part of the cluster that a symptom is about, and what it says of that part.
STATES: dict[Symptom, tuple[str, str]] = {
    RootCause.ETCD_DOWN: (ETCD, "was down"),
    RootCause.ETCD_FULL: (ETCD, "was full"),
    RootCause.ETCD_SLOW: (ETCD, "was slow"),
    RootCause.API_UNREACHABLE: (API_SERVER, "could not be reached"),
    Hint.API_SERVER_ENDED: (API_SERVER, "ended"),
    Hint.API_SERVER_UNREADY: (API_SERVER, "was not ready"),
    RootCause.PROCESS_STALLED: (NODE, "stood still"),
    Hint.CLOCK_STEP: (NODE, "had its clock stepped"),
    Hint.CONTEXT: (NODE, "changed its state"),
}
LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


@dataclass(eq=False)
class Episode:
    """An unbroken stretch of one symptom in one place. `place` is a node, an address or empty."""

    symptom: Symptom
    place: str
    # Oldest first.
    clues: list[Clue]
    end: float

    @property
    def start(self) -> float:
        return self.clues[0].start

    @property
    def count(self) -> int:
        return sum(clue.count for clue in self.clues)

    @property
    def subject(self) -> str:
        return f"{STATES[self.symptom][0]} {self.place}".strip()

    @property
    def member(self) -> str:
        """The place, and its address too if the clues have one."""
        address = next(filter(None, map(address_of, self.clues)), self.place)
        return self.place if address == self.place else f"{self.place} ({address})"


def address_of(clue: Clue) -> str:
    host = re.sub(r":\d+$", "", clue.server)
    return "" if host in LOOPBACK else host


class Surroundings:
    """All the clues, by what they say and when, and the episodes that they make."""

    def __init__(self, evidence: Evidence) -> None:
        self._clues: dict[Symptom, list[Clue]] = defaultdict(list)
        self._log_ends: dict[Source, float] = {}
        for clue in evidence.clues:
            if clue.symptom is Hint.LOG_END:
                self._log_ends[clue.source] = clue.end
            else:
                self._clues[clue.symptom].append(clue)
        # What etcd did to one lock's requests, it did to all.
        for e in evidence.events:
            if e.symptom in (RootCause.ETCD_SLOW, RootCause.ETCD_FULL):
                for time in filter(None, {e.time, e.until}):
                    clue = Clue(e.source, e.symptom, time, e.quote, e.pod, seconds=SLOW)
                    clue.year_known, clue.zone_known = e.year_known, e.zone_known
                    self._clues[e.symptom].append(clue)
        for clues in self._clues.values():
            clues.sort(key=lambda clue: clue.start)
        # By a pod's name or a node's address, the node.
        self.nodes = {pod.name: pod.node for pod in evidence.pods}
        self.nodes |= {ip: p.node for p in evidence.pods if p.host_network for ip in p.ips}
        self.nodes |= {alias: node.name for node in evidence.nodes for alias in node.aliases}
        self.episodes = [each for symptom in STATES for each in self._episodes(symptom)]

    def near(self, symptom: Symptom, start: float, end: float) -> list[Clue]:
        clues = self._clues.get(symptom, [])
        right = bisect_right(clues, end, key=lambda clue: clue.start)
        left = bisect_left(clues, start, key=lambda clue: clue.start)
        return clues[max(left, right - MOST_CLUES) : right]

    def during(self, start: float, end: float) -> list[Episode]:
        return [each for each in self.episodes if each.start <= end and each.end >= start]

    def is_retry(self, it: Episode) -> bool:
        """Whether a brief episode is only gRPC's next try at a member that was down before."""
        before = self.during(it.start - LONGEST_BACKOFF, it.start - 1)
        again = any((each.symptom, each.place) == (it.symptom, it.place) for each in before)
        return again and it.end - it.start <= ONE_TRY

    def log_end(self, source: Source) -> float | None:
        return self._log_ends.get(source)

    def _episodes(self, symptom: Symptom) -> list[Episode]:
        found: list[Episode] = []
        last: dict[str, Episode] = {}
        for clue in self._clues.get(symptom, ()):
            episode = last.get(place := self._place(clue))
            if not episode or clue.start > episode.end + SAME_EPISODE:
                found.append(episode := Episode(symptom, place, [], clue.end))
            episode.clues.append(clue)
            episode.end, last[place] = max(episode.end, clue.end), episode
        return found

    def _place(self, clue: Clue) -> str:
        if address := address_of(clue):
            return self.nodes.get(address) or address
        # Any other pod's word on etcd is about no member in particular.
        local = clue.server or STATES[clue.symptom][0] != ETCD or "etcd" in (clue.pod or "")
        return (clue.host or self.nodes.get(clue.pod or "") or clue.pod or "") if local else ""
