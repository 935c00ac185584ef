"""Reading a controller's log, of any length, in constant memory."""

import re
from collections import deque
from dataclasses import dataclass, field
from typing import TypeVar

from tenure.inspection.clues import Hint
from tenure.inspection.evidence import ElectionEvent, Evidence, Source, What
from tenure.inspection.sources.logs import symptoms
from tenure.inspection.sources.logs.envelopes import Line, unwrap
from tenure.inspection.sources.logs.neighbours import Neighbours
from tenure.inspection.sources.logs.replica_log import ReplicaLog
from tenure.inspection.sources.logs.wordings import NEEDLES, ParsedLine, is_quoted, parse_line
from tenure.inspection.sources.logs.zones import offset_between
from tenure.inspection.sources.scanning import LINE_LIMIT, spans_with

# Each log keeps this many of its last changes of leader, and as many other events.
KEPT = 10_000
# How many containers of one log are followed at once, and how many locks of each container.
CONTAINERS, LOCKS = 1000, 100
# How many lines wait for their log to name a lock, and how far from its end a time is sought.
WAITING, TAIL = 8, 20
# How often a log's lines with no zone are compared with the lines around them.
COMPARISONS, AROUND = 30, 2000
# A clock that is set back by this many seconds would put a log's lines out of order.
BIG_STEP = 60
EVERY_NEEDLE = (*NEEDLES, *symptoms.NEEDLES)
LEADING = (What.ACQUIRED, What.RENEWED, What.SEEN_LEADING)

MARKER = re.compile(
    r"\s*==== (START|END) logs for container (\S{1,253}) of pod ([\w-]{1,63})/(\S{1,253}) ===="
)
CRI = re.compile(r"\S+ (stdout|stderr) ([FP]) ")

# A namespace or a host, a pod, and a container or a unit.
Origin = tuple[str | None, str | None, str | None]
K = TypeVar("K")
V = TypeVar("V")


@dataclass
class ContainerLog:
    """One container's part of a log, split by lock.

    A line that names no lock belongs to `last_lock`, or is held in `waiting` until a lock is named.
    """

    logs: dict[str, ReplicaLog] = field(default_factory=dict)
    last_lock: str = ""
    waiting: deque[tuple[Line, ParsedLine]] = field(default_factory=lambda: deque(maxlen=WAITING))


class LogReader:
    """Turns one log into events. `pod` is the writer, unless a marker or prefix names another."""

    def __init__(
        self,
        evidence: Evidence,
        source: Source,
        pod: str | None = None,
        namespace: str | None = None,
    ) -> None:
        self._evidence, self._source, self._namespace = evidence, source, namespace
        self._neighbours = Neighbours(source) if evidence.scope.clues else None
        self._last: Line | None = None
        self._comparisons = 0
        # By host, how far its clock has been set back so far.
        self._set_back: dict[str | None, float] = {}
        self._given: Origin = (None, pod, None)
        self._origin: Origin = self._given
        self._containers: dict[Origin, ContainerLog] = {}
        self._partial: dict[str, str] = {}
        # Changes of leader are kept apart, so that a flood of errors cannot push them out.
        self._changes: deque[tuple[int, ElectionEvent]] = deque(maxlen=KEPT)
        self._others: deque[tuple[int, ElectionEvent]] = deque(maxlen=KEPT)
        self._count = 0
        self._newest = 0.0

    def feed(self, text: str) -> None:
        """Read any number of whole lines."""
        if self._partial or "stderr P " in text or "stdout P " in text:
            text = self._join_partial_lines(text)
        marked = spans_with(text, (*NEEDLES, " logs for container "))
        others = spans_with(text, symptoms.NEEDLES) if self._neighbours else {}
        for start, end in sorted((marked | others).items()):
            raw = text[start:end]
            if marker := MARKER.match(raw):
                edge, container, namespace, pod = marker.groups()
                self._origin = (namespace, pod, container) if edge == "START" else self._given
            elif line := self._read(raw, elections=start in marked, clues=start in others):
                self._find_zone(line, text, start, end)
        for raw in reversed(text[-LINE_LIMIT:].rsplit("\n", TAIL)[-TAIL:]):
            if self._note_time(self._unwrap(raw)):
                break

    def close(self) -> bool:
        """Add the events and clues to the evidence, and return whether there were any."""
        while self._partial:
            self._read(self._partial.popitem()[1], elections=True, clues=False)
        if self._newest:
            self._source.logged(self._newest)
        kept = sorted([*self._changes, *self._others], key=lambda pair: pair[0])
        self._evidence.events += [event for _, event in kept]
        if dropped := self._count - len(kept):
            self._gap(
                f"left out its {dropped:,} oldest entries, past the limit of {KEPT:,} for one "
                "log; split the file to see them"
            )
        unplaced = [
            e for (_, pod, _), each in self._containers.items() for e in self._unplaced(pod, each)
        ]
        self._evidence.unplaced += unplaced
        last = self._last if kept or unplaced else None
        clues = self._neighbours.close(last, self._given[1]) if self._neighbours else []
        self._evidence.clues += clues
        return bool(kept or unplaced or clues)

    def _unplaced(self, pod: str | None, container: ContainerLog) -> list[ElectionEvent]:
        """Return the stops and errors of a container that never named its lock."""
        if leading := [s for _, s in container.waiting if s.what in LEADING]:
            who = leading[-1].holder or pod or "its writer"
            self._gap(f"it says that {who} led, but not on which lock; collect the lock too")
        log, troubles = ReplicaLog(), [p for p in container.waiting if p[1].what not in LEADING]
        return [
            e
            for line, parsed in troubles
            if log.add(e := self._event(pod, "", line, parsed), parsed)
        ]

    def _gap(self, message: str) -> None:
        self._evidence.gap(f"{self._source.name}: {message}", hides_elections=False)

    def _join_partial_lines(self, text: str) -> str:
        whole = []
        for raw in text.split("\n"):
            cri = CRI.match(raw)
            if cri and cri[1] in self._partial:
                raw = self._partial.pop(cri[1]) + raw[cri.end() :]
            if cri and cri[2] == "P":
                self._partial[cri[1]] = raw.removesuffix("\r")[:LINE_LIMIT]
            else:
                whole.append(raw)
        return "\n".join(whole)

    def _unwrap(self, raw: str) -> Line:
        line = unwrap(raw)
        if line.time and line.host in self._set_back:
            line.time, line.zone_known = line.time + self._set_back[line.host], False
        return line

    def _note_time(self, line: Line) -> bool:
        if line.time is None:
            return False
        if line.zone_known:
            self._newest = max(self._newest, line.time)
        elif line.year_known:
            self._source.local_time = max(self._source.local_time or 0, line.time)
        last = self._last
        if not last or last.year_known != line.year_known or line.time >= (last.time or 0):
            self._last = line
        return True

    def _find_zone(self, line: Line, text: str, start: int, end: int) -> None:
        """Programs often mix klog's local times with another logger's, which have a zone."""
        pod = line.pod or self._origin[1]
        known = line.zone_known or pod in self._source.zones or self._set_back
        if known or self._comparisons >= COMPARISONS:
            return
        self._comparisons += 1
        before = text[max(start - AROUND, 0) : start].split("\n")[-3:-1]
        for raw in (*text[end : end + AROUND].split("\n")[1:3], *reversed(before)):
            other = unwrap(raw)
            comparable = other.zone_known and (other.pod, other.host) == (line.pod, line.host)
            if comparable and (offset := offset_between(line, other, raw)) is not None:
                self._source.zones[pod] = offset
                return

    def _read(self, raw: str, *, elections: bool, clues: bool) -> Line | None:
        """Take in a line, and return it if it meant anything."""
        line = self._unwrap(raw) if elections else None
        if line and (parsed := parse_line(line, self._namespace)):
            self._note_time(line)
            self._place(line, parsed, go=".go:" in raw)
            return line
        if not (clues and self._neighbours and (sign := symptoms.sign_in(raw))):
            return None
        line = line or self._unwrap(raw)
        if line.continued or is_quoted(line.message, line.message.find(raw[sign.at :][:12]) + 1):
            return None
        if sign.symptom is Hint.CLOCK_STEP and sign.seconds <= -BIG_STEP and line.time:
            # The later lines stay on the clock of the earlier ones, so that their order holds.
            self._set_back[line.host] = self._set_back.get(line.host, 0) - sign.seconds
            line = self._unwrap(raw)
        self._neighbours.add(sign, raw, line, line.pod or self._origin[1])
        return line

    def _place(self, line: Line, parsed: ParsedLine, *, go: bool) -> None:
        origin = self._origin
        if line.pod or line.host:
            origin = (line.host or origin[0], line.pod or origin[1], line.container)
        container = self._containers.get(origin) or _admit(
            self._containers, origin, ContainerLog(), CONTAINERS
        )
        lock = parsed.lock or container.last_lock
        if not lock:
            container.waiting.append((line, parsed))
            return
        if "/" not in lock:
            lock = next((known for known in container.logs if known.endswith(f"/{lock}")), lock)
        container.last_lock = lock
        log = container.logs.get(lock) or _admit(container.logs, lock, ReplicaLog(), LOCKS)
        if go:
            # A Go program wrote this line, so the identity of an earlier Tenure replica is stale.
            log.identity = None
        while container.waiting:
            early_line, early = container.waiting.popleft()
            # operator-lib's "Became the leader." is not about a lock that is named later.
            if early.holder or early.what is not What.ACQUIRED:
                self._add(log, origin[1], lock, early_line, early)
        self._add(log, origin[1], lock, line, parsed)

    def _add(
        self, log: ReplicaLog, pod: str | None, lock: str, line: Line, parsed: ParsedLine
    ) -> None:
        if log.add(event := self._event(pod, lock, line, parsed), parsed):
            self._count += 1
            is_change = parsed.what in (What.ACQUIRED, What.STOPPED)
            (self._changes if is_change else self._others).append((self._count, event))

    def _event(self, pod: str | None, lock: str, line: Line, parsed: ParsedLine) -> ElectionEvent:
        namespace, _, name = lock.rpartition("/")
        return ElectionEvent(
            self._source,
            namespace or None,
            name,
            parsed.what,
            line.time,
            holder=parsed.holder,
            pod=pod,
            kind=parsed.kind,
            cause=parsed.cause,
            year_known=line.year_known,
            zone_known=line.zone_known,
            afresh=parsed.afresh,
            host=line.host,
            unit=line.host and line.container,
            symptom=parsed.symptom,
            lost=parsed.lost,
            age=parsed.age,
            slack=parsed.slack,
        )


def _admit(table: dict[K, V], key: K, value: V, limit: int) -> V:
    if len(table) >= limit:
        del table[next(iter(table))]
    table[key] = value
    return value
