"""Reading a controller's log, of any length, in constant memory."""

import re
from collections import deque
from dataclasses import dataclass, field
from typing import TypeVar

from tenure.inspection.evidence import ElectionEvent, Evidence, Source, What
from tenure.inspection.sources.logs.envelopes import Line, unwrap
from tenure.inspection.sources.logs.replica_log import ReplicaLog
from tenure.inspection.sources.logs.wordings import NEEDLES, ParsedLine, parse_line
from tenure.inspection.sources.scanning import LINE_LIMIT, lines_with

# Each log keeps this many of its last changes of leader, and as many other events.
KEPT = 10_000
# How many containers of one log are followed at once, and how many locks of each container.
CONTAINERS, LOCKS = 1000, 100
# How many lines wait for their log to name a lock, and how far from its end a time is sought.
WAITING, TAIL = 8, 20
LEADING = (What.ACQUIRED, What.RENEWED, What.SEEN_LEADING)

MARKER = re.compile(
    r"\s*==== (START|END) logs for container (\S{1,253}) of pod ([\w-]{1,63})/(\S{1,253}) ===="
)
CRI = re.compile(r"\S+ (stdout|stderr) ([FP]) ")

# A namespace, a pod and a container.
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

    def __init__(self, evidence: Evidence, source: Source, pod: str | None = None) -> None:
        self._evidence, self._source = evidence, source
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
        for raw in lines_with(text, (*NEEDLES, " logs for container ")):
            if marker := MARKER.match(raw):
                edge, container, namespace, pod = marker.groups()
                self._origin = (namespace, pod, container) if edge == "START" else self._given
            else:
                self._read(raw)
        for raw in reversed(text[-LINE_LIMIT:].rsplit("\n", TAIL)[-TAIL:]):
            if self._note_time(unwrap(raw)):
                break

    def close(self) -> bool:
        """Add the events to the evidence, and return whether there were any."""
        while self._partial:
            self._read(self._partial.popitem()[1])
        if self._newest:
            self._source.logged(self._newest)
        kept = sorted([*self._changes, *self._others], key=lambda pair: pair[0])
        self._evidence.events += [event for _, event in kept]
        if dropped := self._count - len(kept):
            self._gap(
                f"left out its {dropped:,} oldest entries, past the limit of {KEPT:,} for one "
                "log; split the file to see them"
            )
        for (_, pod, _), container in self._containers.items():
            leading = [s for _, s in container.waiting if s.what in LEADING]
            if leading:
                who = leading[-1].holder or pod or "its writer"
                self._gap(f"it says that {who} led, but not on which lock; collect the lock too")
        return bool(kept)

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

    def _note_time(self, line: Line) -> bool:
        if line.time and line.zone_known:
            self._newest = max(self._newest, line.time)
        return line.time is not None

    def _read(self, raw: str) -> None:
        line = unwrap(raw)
        if not (parsed := parse_line(line)):
            return
        self._note_time(line)
        origin = (self._origin[0], line.pod, line.container) if line.pod else self._origin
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
        if ".go:" in raw:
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
        namespace, _, name = lock.rpartition("/")
        event = ElectionEvent(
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
        )
        if log.add(event, parsed):
            self._count += 1
            is_change = parsed.what in (What.ACQUIRED, What.STOPPED)
            (self._changes if is_change else self._others).append((self._count, event))


def _admit(table: dict[K, V], key: K, value: V, limit: int) -> V:
    if len(table) >= limit:
        del table[next(iter(table))]
    table[key] = value
    return value
